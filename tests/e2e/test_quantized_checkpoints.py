"""Quantized safetensors checkpoints, from the hub to a reply. engine_test checks their numbers."""

import os
from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support.mock_hub import MODEL, MockHub
from tests.support.server import MODELS, Server

CHECKPOINT = MODELS.parent / "quantized/gptq_act_order"


def test_a_checkpoint_that_only_its_side_file_declares_is_downloaded_and_served(tmp_path):
    paths = [*CHECKPOINT.glob("*.*"), *(MODELS / "llama").glob("tokenizer*.json")]
    files = {path.name: path.read_bytes() for path in paths}
    assert b"quant" not in files["config.json"]
    expected = load_file(CHECKPOINT / "expected/model.safetensors")
    logits = expected["logits"][-1]

    with closing(MockHub()) as hub:
        hub.push(files)
        env = {name: value for name, value in os.environ.items() if "SAN_OPTIONS" in name}
        env |= {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
        with Server(MODEL, "--device", "cpu", "--no-int8-activations", env=env) as server:
            reply = server.complete(
                expected["tokens"].tolist(), max_tokens=1, temperature=0, logprobs=1
            )
            assert "int4, f16 scale and zero point per 32" in server.log()

    [logprob] = reply["choices"][0]["logprobs"]["token_logprobs"]
    assert logprob == pytest.approx(logits.max() - np.logaddexp.reduce(logits), abs=2e-3)
