"""Streams that wait in the queue: pings, clients that leave, and failures after the 200."""

import signal
from contextlib import closing

from tests.support.server import PATIENCE, Reply, Server
from tests.support.turns import named_events

ENDLESS = {"prompt": "Hello", "max_tokens": 100_000, "ignore_eos": True}
MESSAGES = [{"role": "user", "content": "Hello"}]
# Each route's request, and a line that it repeats while it has nothing to say.
ROUTES = {
    "/v1/chat/completions": ({"messages": MESSAGES}, b": keep-alive\n"),
    "/v1/messages": ({"messages": MESSAGES, "max_tokens": 5}, b"event: ping\n"),
    "/v1/responses": ({"input": "Hello"}, b"event: response.in_progress\n"),
}


def read_until_repeated(response, wanted):
    lines = []
    while lines.count(wanted) < 3:
        lines.append(response.readline())
        assert lines[-1], lines
    return b"".join(lines)


def test_waiting_streams_are_kept_alive_until_they_fail(slow_model):
    flags = ["--max-num-seqs", 1, "--sse-keep-alive-interval", 0.02, "--shutdown-timeout", 0]
    with (
        Server(*slow_model, *flags) as server,
        closing(server.begin("POST", "/v1/completions", ENDLESS)),
    ):
        server.wait_for_load(running=1)
        streams = []
        for path, (body, ping) in ROUTES.items():
            with closing(server.begin("POST", path, body | {"stream": True})):
                server.wait_for_load(running=1, waiting=len(streams) + 1)
            server.wait_for_load(running=1, waiting=len(streams))

            connection = server.begin("POST", path, body | {"stream": True})
            response = connection.getresponse()
            streams.append((connection, response, read_until_repeated(response, ping)))

        server.process.send_signal(signal.SIGTERM)
        replies = []
        for connection, response, start in streams:
            with closing(connection):
                replies.append(Reply(response.status, response.headers, start + response.read()))
        assert server.process.wait(PATIENCE) == 0

    chat, messages, responses = replies
    chat.body = chat.body.replace(b": keep-alive\n\n", b"")
    assert chat.events()[-1]["error"]["code"] == "service_unavailable"
    first, *_, last = named_events(messages)
    assert (first["type"], last["error"]["type"]) == ("message_start", "overloaded_error")
    first, *_, last = named_events(responses)
    assert (first["type"], last["type"]) == ("response.created", "response.failed")
    assert last["response"]["error"]["code"] == "server_error"
