"""HTTP itself, over raw sockets."""

import contextlib
import http.client
import json
import resource
import socket
from pathlib import Path

import pytest

from tests.support.server import Reply, Server, wait_for

BODY = json.dumps({"prompt": "Hello", "max_tokens": 3, "ignore_eos": True}).encode()
STREAMED = BODY[:-1] + b', "stream": true}'
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"


def head(length, *headers, version="1.1"):
    lines = [f"POST /v1/completions HTTP/{version}", f"Content-Length: {length}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def post(body, *headers, **options):
    return head(len(body), *headers, **options) + body


def read_reply(connection, method="POST"):
    """Reads no further than the reply's end, so that another may follow it."""
    response = http.client.HTTPResponse(connection, method=method)
    response.fp = socket.SocketIO(connection, "rb")
    response._safe_read = lambda size: b"".join(connection.recv(1) for _ in range(size))
    response.begin()
    return Reply.of(response)


def exchange(server, request):
    with server.socket() as connection:
        connection.sendall(request)
        return read_reply(connection)


def test_one_connection_serves_pipelined_requests_of_every_kind(server):
    with server.socket() as connection:
        connection.sendall(
            post(STREAMED) + post(b"{") + HEALTH.replace(b"GET", b"HEAD") + post(BODY)
        )
        assert read_reply(connection).events()[-1]["choices"][0]["finish_reason"] == "length"
        assert read_reply(connection).status == 400
        probe = read_reply(connection, "HEAD")
        assert (probe.status, probe.headers["content-length"]) == (200, "15")
        assert read_reply(connection).json()["usage"]["completion_tokens"] == 3
        connection.sendall(post(BODY, "Connection: close"))
        assert read_reply(connection).status == 200
        assert connection.recv(1) == b""


def test_http_1_0_gets_a_stream_that_ends_with_the_connection(server):
    reply = exchange(server, post(STREAMED, "Connection: keep-alive", version="1.0"))
    assert (reply.headers["transfer-encoding"], reply.headers["connection"]) == (None, "close")
    assert reply.events()


def test_expect_100_continue(server):
    with server.socket() as connection:
        connection.sendall(head(len(BODY), "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_reply(connection).status == 200


def test_chunked_body_that_arrives_a_byte_at_a_time(server):
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in BODY) + b"0\r\n\r\n"
    with server.socket() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks:
            connection.sendall(bytes([byte]))
        assert read_reply(connection).status == 200


def test_routing(server):
    assert server.get("/health?probe=1").json() == {"status": "ok"}
    assert server.get(f"{server.url}/version").json()["version"].count(".") == 2
    assert "/nowhere" in server.get("/nowhere%ff%").error(404)["message"]
    reply = server.get("/v1/completions")
    assert (reply.error(405)["type"], reply.headers["allow"]) == ("invalid_request_error", "POST")


def test_request_ids(server):
    reply = server.post("/v1/completions", BODY, {"X-Request-Id": "trace-7"})
    assert (reply.headers["x-request-id"], reply.json()["id"]) == ("trace-7", "cmpl-trace-7")
    unusable = [{}, {}, {"X-Request-Id": "a\tb"}, {"X-Request-Id": "x" * 200}]
    ids = {server.request("GET", "/no", headers=each).headers["x-request-id"] for each in unusable}
    assert [len(made_up) for made_up in ids] == [32] * 4


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        pytest.param(b"\x16\x03\x01\x02\x00\x01\r\n\r\n", 400, id="tls"),
        pytest.param(head("-1"), 400, id="negative length"),
        pytest.param(head(5, "Content-Length: 6"), 400, id="two lengths"),
        pytest.param(head(5, "Transfer-Encoding: gzip"), 400, id="unknown encoding"),
        pytest.param(head(0, "Cookie: " + "x" * 100_000), 431, id="long header"),
        pytest.param(head(2**40, "Expect: 100-continue"), 413, id="announced body"),
    ],
)
def test_malformed_http_gets_a_json_error(server, request_bytes, status):
    reply = exchange(server, request_bytes)
    reply.error(status)
    assert reply.headers["connection"] == "close"


def test_body_limit(server):
    assert server.post("/v1/completions", BODY + b" " * 8_000_000).status == 200
    with Server("llama", "--max-body-bytes", 1000) as small:
        assert small.post("/v1/completions", BODY.ljust(1000)).status == 200
        for size in (1001, 8_000_000):
            assert "1000" in small.post("/v1/completions", BODY.ljust(size)).error(413)["message"]
        chunked = b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
        exchange(small, chunked + (b"64\r\n" + b" " * 100 + b"\r\n") * 11).error(413)


def test_hundreds_of_connections_at_once(server):
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.socket()) for _ in range(300)]
        for connection in connections:
            connection.sendall(post(BODY))
        assert all(read_reply(connection).status == 200 for connection in connections)


def test_silent_clients_are_dropped():
    with Server("llama", "--idle-timeout", 0.2, "--transfer-timeout", 0.2) as server:
        for unfinished in (b"", HEALTH[:-2], head(10) + b"{"):
            with server.socket() as connection:
                connection.sendall(unfinished)
                assert connection.recv(1) == b""


def test_running_out_of_descriptors_is_survived():
    with Server("llama") as server:
        if "libubsan" in Path(f"/proc/{server.process.pid}/maps").read_text():
            pytest.skip("UBSan opens a pipe to check a virtual call, and aborts if it cannot")
        assert server.get("/health").status == 200
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (64, 64))
        with contextlib.ExitStack() as stack:
            for _ in range(100):
                stack.enter_context(server.socket())
            wait_for(lambda: "cannot accept" in server.log(), "accept to fail")
        assert server.get("/health").status == 200


def test_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with Server("llama", "--host", "::1") as server:
        assert server.get("/health").status == 200
