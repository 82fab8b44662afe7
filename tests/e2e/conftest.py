import importlib
import sys

import pytest
from grpc_tools import protoc
from tokenizers import Tokenizer

from tests.support.embedder import EMBEDDER
from tests.support.server import MODELS, ROOT, Server, slow_model_in


@pytest.fixture(scope="session")
def server():
    """The tiny Llama with default flags. It is shared, so leave it idle."""
    with Server("llama", "--served-model-name", "tiny", "org/alias") as running:
        yield running


@pytest.fixture(scope="session")
def embedder():
    """The tiny embedding model, in steps short enough to split a text. It is shared too."""
    with Server(EMBEDDER, "--served-model-name", "tiny", "--max-num-batched-tokens", 32) as running:
        yield running


@pytest.fixture(scope="session")
def tokenizer():
    """Hugging Face's reading of that model's tokenizer."""
    return Tokenizer.from_file(str(MODELS / "llama/tokenizer.json")).compile()


@pytest.fixture(scope="session")
def slow_model(tmp_path_factory):
    return slow_model_in(tmp_path_factory.mktemp("slow"))


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """gRPC stubs, made from proto/ as a user would."""
    folder = tmp_path_factory.mktemp("stubs")
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    files = ["sluice/v1/inference.proto", "inference/open_inference.proto"]
    assert protoc.main(["protoc", f"-I{ROOT / 'proto'}", *outputs, *files]) == 0
    sys.path.insert(0, str(folder))
    yield importlib.import_module("sluice.v1.inference_pb2_grpc")
    sys.path.remove(str(folder))


@pytest.fixture(scope="session")
def pb(generated):
    return importlib.import_module("sluice.v1.inference_pb2")
