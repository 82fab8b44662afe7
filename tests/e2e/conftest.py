import importlib
import sys

import pytest
from grpc_tools import protoc
from tokenizers import Tokenizer

from tests.support.server import MODELS, ROOT, Server, copy_model


@pytest.fixture(scope="session")
def server():
    """The tiny Llama with default flags. It is shared, so leave it idle."""
    with Server("llama", "--served-model-name", "tiny", "org/alias") as running:
        yield running


@pytest.fixture(scope="session")
def tokenizer():
    """Hugging Face's reading of that model's tokenizer."""
    return Tokenizer.from_file(str(MODELS / "llama/tokenizer.json")).compile()


@pytest.fixture(scope="session")
def slow_model(tmp_path_factory):
    """Arguments for a Server that starts at once, but takes minutes to fill its context."""
    folder = copy_model(
        "llama",
        tmp_path_factory.mktemp("slow"),
        hidden_size=256,
        head_dim=64,
        num_key_value_heads=1,
        num_hidden_layers=4,
        max_position_embeddings=131072,
    )
    return folder, "--load-format", "dummy", "--max-num-batched-tokens", 64, "--threads", 1


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """gRPC stubs, made from proto/ as a user would."""
    folder = tmp_path_factory.mktemp("stubs")
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    assert (
        protoc.main(["protoc", f"-I{ROOT / 'proto'}", *outputs, "sluice/v1/inference.proto"]) == 0
    )
    sys.path.insert(0, str(folder))
    yield importlib.import_module("sluice.v1.inference_pb2_grpc")
    sys.path.remove(str(folder))


@pytest.fixture(scope="session")
def pb(generated):
    return importlib.import_module("sluice.v1.inference_pb2")
