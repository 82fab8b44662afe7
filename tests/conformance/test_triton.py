"""Triton's own client against the Open Inference service."""

import json
import queue
import re
import sys

import numpy as np
import pytest
import tritonclient.grpc as triton
from google.protobuf import descriptor_pb2, descriptor_pool
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from tests.support.embedder import EMBEDDER, EXPECTED, TEXTS, assert_near
from tests.support.server import PATIENCE, ROOT, Server
from tests.support.tools import find_tool, output_of

PROMPT = "The quick brown fox, café 🦊"
OPTIONS = {"seed": 2, "temperature": 0.7, "max_tokens": 24, "ignore_eos": True}


@pytest.fixture(scope="module")
def server():
    with Server("llama", "--served-model-name", "tiny") as running:
        yield running


def connect(server):
    direct = [("grpc.enable_http_proxy", 0)]
    return triton.InferenceServerClient(server.grpc_address, channel_args=direct)


def tensors(**inputs):
    made = []
    for name, value in inputs.items():
        is_flag = isinstance(value, bool)
        array = np.atleast_1d(np.array(value, bool if is_flag else object))
        made.append(triton.InferInput(name, array.shape, "BOOL" if is_flag else "BYTES"))
        made[-1].set_data_from_numpy(array)
    return made


def text_of(result):
    return result.as_numpy("text_output")[0].decode()


def test_our_proto_is_part_of_tritons(tmp_path):
    name = "inference/open_inference.proto"
    protoc = find_tool("protoc", "protobuf-compiler")
    output_of(protoc, f"-I{ROOT / 'proto'}", f"-o{tmp_path / 'set'}", name)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file[0])

    def outline(message):
        return {
            field.name: (
                field.number,
                field.type,
                field.is_repeated,
                field.containing_oneof and field.containing_oneof.name,
                field.message_type and (field.message_type.full_name, outline(field.message_type)),
            )
            for field in message.fields
            if field.full_name != "inference.ModelMetadataResponse.properties"  # KServe's alone
        }

    def signature(method):
        streams = method.client_streaming, method.server_streaming
        return method.full_name, streams, outline(method.input_type), outline(method.output_type)

    theirs = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
    ours = pool.FindServiceByName(theirs.full_name)
    assert len(ours.methods) == 7
    for method in ours.methods:
        assert signature(method) == signature(theirs.methods_by_name[method.name])


def test_health_and_metadata(server):
    with connect(server) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("tiny") and client.is_model_ready("tiny", "1")
        assert not client.is_model_ready("other") and not client.is_model_ready("tiny", "2")
        assert client.get_server_metadata().version == server.get("/version").json()["version"]
        with pytest.raises(InferenceServerException, match="NOT_FOUND"):
            client.get_model_metadata("other")

        metadata = client.get_model_metadata("tiny")
        values = {each.name: each.datatype == "BOOL" or "{}" for each in metadata.inputs}
        result = client.infer("tiny", tensors(**values | {"stream": False}))
        given = {each.name: each.datatype for each in result.get_response().outputs}
        assert given == {each.name: each.datatype for each in metadata.outputs}
        assert all(result.as_numpy(name).shape == (1,) for name in given)


def test_infer_starts_with_the_prompt(server):
    expected = server.complete(PROMPT, **OPTIONS)["choices"][0]["text"]
    with connect(server) as client:
        result = client.infer("tiny", tensors(text_input=PROMPT), parameters=OPTIONS)
        assert text_of(result) == PROMPT + expected
        wanted = [triton.InferRequestedOutput("num_output_tokens")]
        result = client.infer(
            "tiny", tensors(text_input=PROMPT), outputs=wanted, parameters=OPTIONS
        )
        assert result.as_numpy("num_output_tokens").tolist() == [24]
        assert result.as_numpy("text_output") is None


def test_a_stream_goes_on_after_an_error(server):
    replies = queue.Queue()
    inputs = tensors(text_input=PROMPT, stream=True, sampling_parameters=json.dumps(OPTIONS))
    with connect(server) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        client.async_stream_infer("other", inputs)
        assert "does not exist" in replies.get(timeout=PATIENCE).message()
        client.async_stream_infer("tiny", inputs, request_id="1", enable_empty_final_response=True)
        text, ended = "", False
        while not ended:
            result = replies.get(timeout=PATIENCE)
            assert result.get_response().id == "1"
            text += text_of(result)
            ended = result.get_response().parameters["triton_final_response"].bool_param
        client.stop_stream()
    assert replies.empty()
    assert text == server.complete(PROMPT, **OPTIONS)["choices"][0]["text"]


def test_embeddings():
    with Server(EMBEDDER) as server, connect(server) as client:
        result = client.infer(server.model, tensors(text_input=TEXTS))
    assert_near(result.as_numpy("embedding"), EXPECTED["last"])


def test_the_example_in_the_docs(server):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/grpc.md").read_text(), re.S)
    [example] = [each for each in examples if "tritonclient" in each]
    example = example.replace("127.0.0.1:9000", server.grpc_address)
    printed = output_of(sys.executable, "-c", example, timeout=PATIENCE)
    expected = server.complete("Once upon a time", max_tokens=20, temperature=0)["choices"][0]
    assert printed.split() == ("Once upon a time" + expected["text"]).split()
