"""Loading, disconnects, overload, slow readers, stalls and shutdown."""

import http.client
import json
import signal
import socket
from contextlib import ExitStack, closing, suppress

import pytest

from tests.support.cluster import cluster, free_port, node_flags
from tests.support.server import PATIENCE, Process, Reply, Server, wait_for

COMPLETIONS = "/v1/completions"
ENDLESS = {"prompt": [5], "max_tokens": 130_000, "ignore_eos": True}
LONG_PROMPT = {"prompt": [6] * 130_000, "max_tokens": 1}
SHORT = {"prompt": [7], "max_tokens": 2, "ignore_eos": True}


def begin(server, body, **extra):
    return closing(server.begin("POST", COMPLETIONS, body | extra))


@pytest.fixture(scope="module")
def one_slot(slow_model):
    with Server(*slow_model, "--max-num-seqs", 1, "--max-num-queued-reqs", 2) as running:
        yield running


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("body", [LONG_PROMPT, ENDLESS], ids=["prefill", "decode"])
def test_disconnect_stops_the_work(one_slot, body, stream):
    aborted = one_slot.metric("request_success_total", finished_reason="abort")
    steps = one_slot.metric("iteration_tokens_total_count")
    with begin(one_slot, body, stream=stream):
        wait_for(lambda: one_slot.metric("iteration_tokens_total_count") > steps + 2, "some steps")
    one_slot.wait_until_idle()
    assert one_slot.metric("request_success_total", finished_reason="abort") == aborted + 1


@pytest.mark.parametrize("stream", [False, True])
def test_disconnect_leaves_the_queue(one_slot, stream):
    with begin(one_slot, ENDLESS):
        one_slot.wait_for_load(running=1)
        with begin(one_slot, SHORT, stream=stream, n=2):
            one_slot.wait_for_load(running=1, waiting=2)
        one_slot.wait_for_load(running=1, waiting=0)
    one_slot.wait_until_idle()


def test_disconnect_is_seen_behind_a_pipelined_request(one_slot):
    with begin(one_slot, ENDLESS) as connection:
        one_slot.wait_for_load(running=1)
        connection.sock.sendall(b"GET /health HTTP/1.1\r\n\r\n")
    one_slot.wait_until_idle()


def test_stop_string_frees_the_slot_while_other_choices_go_on(one_slot):
    reply = one_slot.complete(**ENDLESS, n=2, logit_bias={64: 100}, stop="aaa")
    assert reply["usage"]["completion_tokens"] == 6
    one_slot.wait_until_idle()


def test_full_queue_refuses_early_and_priority_orders_the_rest(one_slot):
    with begin(one_slot, ENDLESS) as running:
        one_slot.wait_for_load(running=1)
        with begin(one_slot, ENDLESS):
            one_slot.wait_for_load(running=1, waiting=1)
            with begin(one_slot, SHORT | {"priority": 0}) as last:
                one_slot.wait_for_load(running=1, waiting=2)
                refusal = one_slot.post(COMPLETIONS, SHORT | {"stream": True})
                assert refusal.error(429)["code"] == "server_is_overloaded"
                assert int(refusal.headers["retry-after"]) > 0
                last.close()
            one_slot.wait_for_load(running=1, waiting=1)
            with begin(one_slot, SHORT, priority=-1) as urgent:
                one_slot.wait_for_load(running=1, waiting=2)
                running.close()
                assert urgent.getresponse().status == 200
    one_slot.wait_until_idle()


def test_probes_answer_during_a_long_prefill(one_slot):
    with begin(one_slot, LONG_PROMPT):
        one_slot.wait_for_load(running=1)
        for probe in ("/live", "/ready", "/health", "/ping"):
            assert one_slot.get(probe).json() == {"status": "ok"}
        assert one_slot.metric("num_requests_running") == 1
    one_slot.wait_until_idle()


def test_a_client_that_stops_reading_delays_nobody_and_is_dropped(slow_model):
    body = json.dumps(ENDLESS | {"stream": True, "logprobs": 20, "n": 8}).encode()
    with Server(*slow_model, "--transfer-timeout", 1) as server, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        stalled.connect((server.host, server.port))
        stalled.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body))
        stalled.sendall(body)

        def dropped():
            assert server.complete(**SHORT)["usage"]["completion_tokens"] == 2
            return server.metric("request_success_total", finished_reason="abort") == 8

        wait_for(dropped, "the stalled reader to be dropped")
        server.wait_until_idle()


@pytest.mark.grpc
def test_a_server_that_is_loading_is_live_but_not_ready():
    """It cannot finish loading until its second node has come."""
    port, flags = free_port(), ("-tp", 2, *node_flags(2))
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)

    def ask(path, body=None):
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        return Reply.of(connection.getresponse())

    def connected():
        with suppress(ConnectionRefusedError):
            connection.connect()
        return connection.sock

    def while_loading(_):
        wait_for(connected, "the port to open")
        assert ask("/live").status == 200
        for refusal in (ask("/ready"), ask("/health"), ask("/metrics"), ask(COMPLETIONS, SHORT)):
            assert "loading" in refusal.error(503)["message"]
            assert int(refusal.headers["retry-after"]) > 0
        stack.enter_context(Process("llama", *flags, "--node-rank", 1))

    with (
        ExitStack() as stack,
        Server("llama", *flags, "--port", port, meanwhile=while_loading),
        closing(connection),
    ):
        assert ask("/ready").status == ask(COMPLETIONS, SHORT).status == 200


@pytest.mark.grpc
def test_live_fails_only_while_work_waits_on_an_engine_that_has_stopped():
    flags = "-tp", 2, "--stall-timeout", 0.2, "--heartbeat-timeout", PATIENCE
    with cluster("llama", *flags) as (leader, [follower]):
        follower.process.send_signal(signal.SIGSTOP)
        assert leader.get("/live").status == 200
        with begin(leader, SHORT) as waiting:
            wait_for(lambda: leader.get("/live").status == 503, "the stall to be noticed")
            assert "not advancing" in leader.get("/live").error(503)["message"]
            follower.process.send_signal(signal.SIGCONT)
            assert waiting.getresponse().status == 200
        wait_for(lambda: leader.get("/live").status == 200, "the server to recover")


def terminate(server):
    server.process.send_signal(signal.SIGTERM)
    wait_for(lambda: server.get("/health").status == 503, "the server to go unready")


def test_a_server_is_unready_but_serves_during_the_shutdown_delay():
    with Server("llama", "--shutdown-delay", 10 * PATIENCE) as server:
        assert server.post(COMPLETIONS, SHORT).headers["connection"] == "keep-alive"
        terminate(server)
        assert (server.get("/live").status, server.get("/ready").status) == (200, 503)
        reply = server.post(COMPLETIONS, SHORT)
        assert (reply.status, reply.headers["connection"]) == (200, "close")
        server.process.send_signal(signal.SIGTERM)
        server.process.wait(PATIENCE)


def test_sigterm_lets_live_requests_finish(slow_model):
    with Server(*slow_model, "--max-num-seqs", 1, "--shutdown-timeout", PATIENCE) as server:
        with begin(server, ENDLESS) as blocker:
            server.wait_for_load(running=1)
            with begin(server, SHORT) as whole, begin(server, SHORT, stream=True) as streamed:
                server.wait_for_load(running=1, waiting=2)
                terminate(server)
                assert server.get("/live").status == 200
                refusal = server.post(COMPLETIONS, SHORT)
                assert "shutting down" in refusal.error(503)["message"]
                assert int(refusal.headers["retry-after"]) > 0
                blocker.close()
                assert Reply.of(whole.getresponse()).json()["usage"]["completion_tokens"] == 2
                last = Reply.of(streamed.getresponse()).events()[-1]
                assert last["choices"][0]["finish_reason"] == "length"
                assert server.process.wait(PATIENCE) == 0
        assert "aborting" not in server.log()


def test_requests_that_outlast_the_drain_get_an_error(slow_model):
    with (
        Server(*slow_model, "--shutdown-timeout", 0.1) as server,
        begin(server, ENDLESS) as whole,
        begin(server, ENDLESS, stream=True) as streamed,
    ):
        server.wait_for_load(running=2)
        server.process.send_signal(signal.SIGTERM)
        assert "shut down" in Reply.of(streamed.getresponse()).events()[-1]["error"]["message"]
        Reply.of(whole.getresponse()).error(503)
        assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_exits_at_once(slow_model):
    with Server(*slow_model, "--shutdown-timeout", 10 * PATIENCE) as server, begin(server, ENDLESS):
        server.wait_for_load(running=1)
        terminate(server)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) != 0
