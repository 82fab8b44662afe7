"""The table of limits in docs/api.md. Body size and the queue have their tests elsewhere."""

import contextlib
import json
import select
import socket

import grpc
import pytest

from tests.support.server import PATIENCE, Reply, Server, wait_for

Code = grpc.StatusCode
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
SHORT = {"prompt": [5, 6], "max_tokens": 2, "ignore_eos": True}
USER = {"role": "user", "content": "Hi"}
PROMPT = {"token_ids": {"ids": [5]}}
ENDLESS = {"max_tokens": 130_000, "ignore_eos": True}
DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def head(length, path=COMPLETIONS):
    return f"POST {path} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n".encode()


def failure_of(call):
    with pytest.raises(grpc.RpcError) as failure:
        call()
    return failure.value


@pytest.mark.parametrize(
    ("limit", "fields"),
    [
        pytest.param(128, lambda size: {"n": size}, id="n"),
        pytest.param(128, lambda size: {"unknown": nested(size - 1)}, id="depth"),
        pytest.param(256, lambda size: {"stop": ["never"] * size}, id="stop strings"),
        pytest.param(1024, lambda size: {"stop": "x" * size}, id="stop length"),
        pytest.param(1024, lambda size: {"stop_token_ids": [7] * size}, id="stop ids"),
        pytest.param(1024, lambda size: {"cache_salt": "x" * size}, id="salt"),
        pytest.param(20, lambda size: {"logprobs": size}, id="logprobs"),
    ],
)
def test_a_request_may_reach_a_limit_but_not_pass_it(server, limit, fields):
    assert server.post(COMPLETIONS, SHORT | fields(limit)).status == 200
    assert str(limit) in server.post(COMPLETIONS, SHORT | fields(limit + 1)).error(400)["message"]


def test_messages_are_counted_on_both_protocols(server, generated, pb):
    assert "100000" in server.post(CHAT, {"messages": [{}] * 100_001}).error(400)["message"]
    if server.grpc_address:
        request = pb.TokenizeRequest(prompt={"chat": {"messages": [{}] * 100_001}})
        with grpc.insecure_channel(server.grpc_address, DIRECT) as channel:
            failure = failure_of(lambda: generated.InferenceStub(channel).Tokenize(request))
        assert (failure.code(), "100000" in failure.details()) == (Code.INVALID_ARGUMENT, True)


def test_max_logprobs_0_hides_the_logits():
    with Server("llama", "--max-logprobs", 0) as server:
        for path, body, field in [
            (COMPLETIONS, SHORT | {"logprobs": 0}, "logprobs"),
            (COMPLETIONS, SHORT | {"logprobs": 0, "echo": True, "max_tokens": 0}, "logprobs"),
            (COMPLETIONS, SHORT | {"prompt_logprobs": 0}, "prompt_logprobs"),
            (COMPLETIONS, SHORT | {"logit_bias": {"5": 1}}, "logit_bias"),
            (CHAT, {"messages": [USER], "logprobs": True}, "logprobs"),
        ]:
            assert server.post(path, body).error(400)["param"] == field
        assert server.chat([USER], max_tokens=1, logprobs=False, logit_bias={})["choices"]


def test_past_the_connection_limit_only_probes_are_served():
    with Server("llama", "--max-connections", 2) as server:
        with server.socket() as first, server.socket():
            refused = server.post(COMPLETIONS, SHORT)
            assert "2 connections" in refused.error(503)["message"]
            assert refused.headers["retry-after"] == "1"
            for path in ("/live", "/ready", "/metrics"):
                reply = server.get(path)
                assert (reply.status, reply.headers["connection"]) == (200, "close")
            first.sendall(b"GET /version HTTP/1.1\r\n\r\n")
            assert first.recv(12) == b"HTTP/1.1 200"
        wait_for(lambda: server.post(COMPLETIONS, SHORT).status == 200, "a free connection")


def test_headers_that_trickle_are_cut_off():
    flags = ["--header-timeout", 0.2, "--idle-timeout", 10 * PATIENCE]
    with Server("llama", *flags) as server, server.socket() as idle, server.socket() as slow:
        slow.sendall(b"GET /health HTTP/1.1\r\nCookie: ")

        def dropped():
            with contextlib.suppress(ConnectionError):
                slow.sendall(b"x")
                return select.select([slow], [], [], 0.05)[0] and slow.recv(1) == b""
            return True

        wait_for(dropped, "the slow client to be dropped")
        idle.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert idle.recv(12) == b"HTTP/1.1 200"


def test_large_bodies_share_a_budget_that_small_ones_do_not_need():
    size = 100_000
    large = json.dumps(SHORT).encode().ljust(size)
    with Server("llama", "--max-body-bytes", size) as server:
        with contextlib.ExitStack() as stack:
            uploads = [stack.enter_context(server.socket()) for _ in range(33)]
            for upload in uploads:
                upload.sendall(head(size) + large[:-1])
            answered, _, _ = select.select(uploads, [], [], PATIENCE)
            assert [upload.recv(12) for upload in answered] == [b"HTTP/1.1 503"]
            assert server.post(COMPLETIONS, SHORT).status == 200
        wait_for(lambda: server.post(COMPLETIONS, large).status == 200, "the budget to come back")


@pytest.fixture(scope="module")
def small_buffers(slow_model):
    flags = ["--max-buffered-output-bytes", "256K", "--transfer-timeout", 10 * PATIENCE]
    with Server(*slow_model, *flags) as running:
        yield running


def test_a_reader_that_falls_too_far_behind_is_told_so(small_buffers):
    body = ENDLESS | {"prompt": [5], "stream": True, "logprobs": 20, "n": 16}
    connection = small_buffers.begin("GET", "/health")
    connection.getresponse().read()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    with contextlib.closing(connection):
        connection.request("POST", COMPLETIONS, json.dumps(body))
        response = connection.getresponse()
        small_buffers.wait_until_idle()
        *chunks, last = Reply.of(response).events()
    assert chunks
    assert "262144 bytes" in last["error"]["message"]


@pytest.mark.grpc
def test_so_is_a_grpc_reader(small_buffers, generated, pb):
    request = pb.GenerateRequest(prompt=PROMPT, sampling=ENDLESS | {"logprobs": 20, "n": 16})
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with grpc.insecure_channel(small_buffers.grpc_address, DIRECT + small_window) as channel:
        stream = generated.InferenceStub(channel).GenerateStream(request, timeout=PATIENCE)
        next(stream)
        small_buffers.wait_until_idle()
        failure = failure_of(lambda: list(stream))
    assert (failure.code(), "262144 bytes" in failure.details()) == (Code.RESOURCE_EXHAUSTED, True)


@pytest.mark.grpc
def test_grpc_follows_the_same_limits(slow_model, generated, pb):
    flags = ["--max-connections", 1, "--max-body-bytes", 1000]
    with (
        Server(*slow_model, *flags) as server,
        grpc.insecure_channel(server.grpc_address, DIRECT) as channel,
    ):
        stub = generated.InferenceStub(channel)
        failure = failure_of(lambda: stub.GetModelInfo(pb.GetModelInfoRequest(model="x" * 1000)))
        assert failure.code() == Code.RESOURCE_EXHAUSTED
        assert stub.GetModelInfo(pb.GetModelInfoRequest(), metadata=[("cookie", "x" * 30_000)])

        stream = stub.GenerateStream(pb.GenerateRequest(prompt=PROMPT, sampling=ENDLESS))
        next(stream)
        failure = failure_of(lambda: stub.GetModelInfo(pb.GetModelInfoRequest()))
        assert failure.code() == Code.UNAVAILABLE
        assert dict(failure.trailing_metadata())["grpc-retry-pushback-ms"] == "1000"
        stream.cancel()
        server.wait_until_idle()
