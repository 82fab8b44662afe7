"""For tests of /v1/responses and /v1/messages, which answer with one assistant turn."""

import json
import uuid

BLOCK_SIZE = 16


def named_events(reply):
    """A stream's events, each of which must be named after its type."""
    assert reply.status == 200, reply.body
    assert reply.headers["content-type"].startswith("text/event-stream")
    *frames, rest = reply.body.decode().split("\n\n")
    assert rest == ""
    events = []
    for frame in frames:
        name, data = frame.splitlines()
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def assert_same_prompt(server, read_prompt, messages, **options):
    """Checks through the prefix cache that a request has the same prompt as this chat.

    `read_prompt(cache_salt=...)` sends it, and returns its prompt's length and how much was cached.
    """
    salt = uuid.uuid4().hex
    chat = server.chat(messages, max_tokens=1, cache_salt=salt, **options)
    length = chat["usage"]["prompt_tokens"]
    assert read_prompt(cache_salt=salt) == (length, (length - 1) // BLOCK_SIZE * BLOCK_SIZE)


def chat_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
