"""Dense, quantized and mixture-of-experts models in every layout, on simulated GPUs."""

import pytest

from tests.support.layouts import INT4, PP2, TP2, TP4, WHOLE_EXPERTS, assert_layout_agrees
from tests.support.simulator import needs_simulator

pytestmark = needs_simulator


@pytest.mark.parametrize("layout", [TP2, TP4, PP2, f"{TP2} {PP2}"])
@pytest.mark.parametrize("model, scheme", [("llama", ""), ("llama", INT4), ("qwen3_moe", "")])
def test_a_layout_agrees_with_one_gpu(model, scheme, layout):
    assert_layout_agrees(model, scheme, layout)


@pytest.mark.parametrize(
    "model, scheme, layout", [("gpt_oss", "", TP4), ("qwen3_moe", INT4, f"{TP2} {PP2}")]
)
def test_whole_experts_agree_with_one_gpu(model, scheme, layout):
    assert_layout_agrees(model, scheme, f"{layout} {WHOLE_EXPERTS}")
