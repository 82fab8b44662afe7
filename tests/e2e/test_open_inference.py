"""The Open Inference Protocol. tests/conformance/test_triton.py drives it with Triton's client."""

import importlib
import json
import queue
import struct
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

from tests.support.embedder import TEXTS, vectors
from tests.support.server import PATIENCE, Server

pytestmark = pytest.mark.grpc

Code = grpc.StatusCode
PROMPT = "The quick brown fox, café 🦊"
ENDLESS = {"max_tokens": 130_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def oip(generated):
    return importlib.import_module("inference.open_inference_pb2")


@pytest.fixture(scope="module")
def connect(generated):
    stubs = importlib.import_module("inference.open_inference_pb2_grpc")

    @contextmanager
    def connected(server):
        with grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
            yield stubs.GRPCInferenceServiceStub(channel)

    return connected


@pytest.fixture(scope="module")
def stub(connect, server):
    with connect(server) as connected:
        yield connected


def tensor(name, value):
    if isinstance(value, bool):
        contents = {"bool_contents": [value]}
        return {"name": name, "datatype": "BOOL", "shape": [1], "contents": contents}
    texts = value if isinstance(value, list) else [value]
    contents = {"bytes_contents": [text.encode() for text in texts]}
    return {"name": name, "datatype": "BYTES", "shape": [len(texts)], "contents": contents}


def fields(options=None, id="", **inputs):
    """Those of a request with typed contents, which is how KServe's client sends them."""
    inputs = {"text_input": PROMPT} | inputs
    if options is not None:
        inputs["sampling_parameters"] = json.dumps(options)
    return {"id": id, "inputs": [tensor(name, value) for name, value in inputs.items()]}


def outputs(response):
    found = {}
    for output, raw in zip(response.outputs, response.raw_output_contents, strict=True):
        if output.datatype != "BYTES":
            dtype = {"FP32": "<f4", "UINT32": "<u4"}[output.datatype]
            found[output.name] = np.frombuffer(raw, dtype).reshape(output.shape).tolist()
            continue
        found[output.name] = []
        while raw:
            end = 4 + struct.unpack_from("<I", raw)[0]
            found[output.name].append(raw[4:end].decode())
            raw = raw[end:]
        assert list(output.shape) == [len(found[output.name])]
    return found


def is_final(piece):
    return piece.infer_response.parameters["triton_final_response"].bool_param


def test_every_output_agrees_with_http(server, stub, oip):
    options = {"seed": 5, "n": 2, "logprobs": 2, "ignore_eos": True}
    names = ["finish_reason", "cumulative_logprob", "logprobs", "num_output_tokens"]
    wishes = {f"return_{name}": True for name in [*names, "num_input_tokens"]}
    response = stub.ModelInfer(oip.ModelInferRequest(**fields(options, id="7", **wishes)))
    got = outputs(response)
    expected = server.complete(PROMPT, **options, return_token_ids=True)
    assert (response.id, response.model_name, response.model_version) == ("7", "tiny", "1")
    assert got["num_input_tokens"] == [expected["usage"]["prompt_tokens"]]
    assert got["num_output_tokens"] == [16, 16]
    assert got["finish_reason"] == ["length", "length"]
    for index, choice in enumerate(expected["choices"]):
        scores = choice["logprobs"]["token_logprobs"]
        assert got["text_output"][index] == PROMPT + choice["text"]
        assert got["cumulative_logprob"][index] == pytest.approx(sum(scores))
        listed = zip(json.loads(got["logprobs"][index]), choice["token_ids"], strict=True)
        assert [position[str(token)]["logprob"] for position, token in listed] == scores


def test_options_may_be_strings_or_request_parameters(server, stub, oip):
    expected = server.complete(
        PROMPT, seed=1, temperature=0.5, ignore_eos=True, structured_outputs={"regex": "[0-9]+"}
    )["choices"][0]["text"]
    regex = json.dumps({"regex": "[0-9]+"})
    strings = {"seed": "1", "temperature": "0.5", "ignore_eos": "True", "guided_decoding": regex}
    parameters = {
        "seed": {"uint64_param": 1},
        "temperature": {"double_param": 0.5},
        "max_tokens": {"int64_param": 16},
        "ignore_eos": {"bool_param": True},
        "structured_outputs": {"string_param": regex},
    }
    for request in (
        fields(strings, exclude_input_in_output=True),
        fields(exclude_input_in_output=True) | {"parameters": parameters},
    ):
        assert outputs(stub.ModelInfer(oip.ModelInferRequest(**request))) == {
            "text_output": [expected]
        }


def raw(contents, shape=(1,)):
    inputs = [{"name": "text_input", "datatype": "BYTES", "shape": shape}]
    return {"inputs": inputs, "raw_input_contents": contents}


@pytest.mark.parametrize(
    ("request_fields", "words"),
    [
        ({}, "'text_input' is required"),
        (fields(image="x"), "'image' is not an input"),
        (fields(text_input=True), "datatype BYTES, not BOOL"),
        (fields(text_input=["a", "b"]), "one element"),
        ({"inputs": [tensor("text_input", "a")] * 2}, "given twice"),
        (raw([]), "do not match its shape"),
        (raw([b"\1\0"]), "do not match its shape"),
        (raw([b"\xff\xff\xff\xffa"]), "do not match its shape"),
        (raw([b"\1\0\0\0ab"]), "do not match its shape"),
        (raw([b"\1\0\0\0a"], shape=[-1]), "one element"),
        (raw([b"\1\0\0\0a"], shape=[1 << 32, 1 << 32]), "one element"),
        (raw([b"\1\0\0\0a"] * 2), "one entry for each input"),
        (raw([b"\1\0\0\0\xff"]), "UTF-8"),
        (fields(sampling_parameters="[1]"), "sampling_parameters"),
        (fields({"temperature": "hot"}), "temperature must be a number"),
        (fields({"lora_name": "x"}), "lora_name"),
        (fields() | {"parameters": {"top_p": {"double_param": float("inf")}}}, "top_p"),
        (fields(stream=True), "only in ModelStreamInfer"),
        (fields() | {"outputs": [{"name": "logits"}]}, "'logits' is not an output"),
        (fields() | {"outputs": [{"name": "embedding"}]}, "--runner pooling"),
    ],
)
def test_bad_requests_name_the_cause(stub, oip, request_fields, words):
    with pytest.raises(grpc.RpcError) as failure:
        stub.ModelInfer(oip.ModelInferRequest(**request_fields))
    assert failure.value.code() == Code.INVALID_ARGUMENT
    assert words in failure.value.details()


def test_a_stream_runs_many_requests_and_outlives_those_that_fail(server, stub, oip):
    options = {"n": 2, "ignore_eos": True}
    requests = [fields({"top_p": 2}, id="bad")]
    requests += [fields(options | {"seed": i}, id=str(i), stream=i % 2 == 0) for i in range(8)]
    requests += [fields(id="echo", stream=True, exclude_input_in_output=False)]
    pieces = {request["id"]: [] for request in requests}
    for piece in stub.ModelStreamInfer(
        (oip.ModelInferRequest(**request) for request in requests), timeout=PATIENCE
    ):
        pieces[piece.infer_response.id].append(piece)

    for own in pieces.values():
        assert [is_final(piece) for piece in own] == [False] * (len(own) - 1) + [True]
    assert "top_p" in pieces["bad"][0].error_message
    assert "exclude_input_in_output" in pieces["echo"][0].error_message
    for seed in range(8):
        texts = [outputs(piece.infer_response)["text_output"] for piece in pieces[str(seed)]]
        choices = server.complete(PROMPT, **options, seed=seed, echo=seed % 2 == 1)["choices"]
        assert list(map("".join, zip(*texts, strict=True))) == [each["text"] for each in choices]


def test_a_stream_may_have_more_requests_than_can_be_open(stub, oip):
    request = oip.ModelInferRequest(**fields({"max_tokens": 0}, text_input="a"))
    pieces = list(stub.ModelStreamInfer(iter([request] * 1100), timeout=PATIENCE))
    assert [piece.error_message for piece in pieces] == [""] * 1100


def test_keys_limits_and_cancelling(connect, oip, slow_model):
    flags = "--api-key", "secret", "--max-concurrent-requests-per-key", 2
    key = [("authorization", "Bearer secret")]
    with Server(*slow_model, *flags) as server, connect(server) as stub:
        assert stub.ServerLive(oip.ServerLiveRequest()).live
        assert stub.ServerReady(oip.ServerReadyRequest()).ready
        for method in oip.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods[2:]:
            request = getattr(oip, method.input_type.name)()
            call = getattr(stub, method.name)
            with pytest.raises(grpc.RpcError) as failure:
                next(call(iter([request]))) if method.client_streaming else call(request)
            assert failure.value.code() == Code.UNAUTHENTICATED

        requests = queue.Queue()
        stream = stub.ModelStreamInfer(iter(requests.get, None), metadata=key, timeout=PATIENCE)
        for name in "abc":
            requests.put(oip.ModelInferRequest(**fields(ENDLESS, id=name)))
        refused = next(stream)
        assert refused.infer_response.id == "c"
        assert "2" in refused.error_message
        server.wait_for_load(2)
        stream.cancel()
        requests.put(None)
        server.wait_until_idle()
        request = oip.ModelInferRequest(**fields({"max_tokens": 0}))
        assert outputs(stub.ModelInfer(request, metadata=key)) == {"text_output": [PROMPT]}


def test_an_idle_stream_does_not_hold_up_a_shutdown(connect, oip):
    requests = queue.Queue()
    requests.put(oip.ModelInferRequest(**fields()))
    with Server("llama") as server, connect(server) as stub:
        stream = stub.ModelStreamInfer(iter(requests.get, None), timeout=PATIENCE)
        assert is_final(next(stream))
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        requests.put(None)


def test_embeddings(connect, embedder, oip):
    request = oip.ModelInferRequest(**fields({"dimensions": 8}, text_input=TEXTS))
    with connect(embedder) as stub:
        got = outputs(stub.ModelInfer(request))
        [piece] = stub.ModelStreamInfer(iter([request]), timeout=PATIENCE)
    assert got == outputs(piece.infer_response)
    assert got == {"embedding": vectors(embedder, dimensions=8).tolist()}
