"""The soak's clients, well behaved and not. Each returns how its request ended, or raises."""

import asyncio
import contextlib
import http.client
import io
import json
import random
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from servers import HOST, Server

ROUTE = "/v1/completions"
TRANSFER_TIMEOUT_S = 1

Body = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """A seeded request, and the reply that it gets from an idle server."""

    body: Body
    tokens: list[int]
    text: str

    @classmethod
    def draw(cls, server: Server, rng: random.Random, length: int) -> "Case":
        """Prompts start alike, so that the prefix cache is used."""
        shared = list(range(3, 3 + rng.randrange(min(length, 300))))
        body = {
            "prompt": shared + rng.choices(range(3, 400), k=rng.randint(1, length // 4)),
            "max_tokens": rng.randint(length // 2, length),
            "seed": rng.getrandbits(32),
            "ignore_eos": True,
            "return_token_ids": True,
        }
        [choice] = json.loads(server.request(ROUTE, body)[1])["choices"]
        return cls(body, choice["token_ids"], choice["text"])


class Reply:
    """All that came on a connection, as the standard library reads it."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        response = http.client.HTTPResponse(self)  # type: ignore[arg-type]
        response.begin()
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    def makefile(self, _mode: str) -> io.BytesIO:
        return io.BytesIO(self._data)

    def judge(self, case: Case) -> str:
        if self.status in (429, 503):
            if not (self.headers["Retry-After"] and json.loads(self.body)["error"]["message"]):
                raise RuntimeError(f"an unclear refusal: {self._data!r}")
            return "refused"
        if self.status != 200:
            raise RuntimeError(f"an unexpected reply: {self._data!r}")
        parts = [self.body]
        if self.headers.get_content_type() == "text/event-stream":
            *parts, done, _ = (part.removeprefix(b"data: ") for part in self.body.split(b"\n\n"))
            if done != b"[DONE]" or "error" in json.loads(parts[-1]):
                raise RuntimeError(f"a stream ended badly: {self.body[-500:]!r}")
        first = [c for part in parts for c in json.loads(part)["choices"] if c["index"] == 0]
        tokens = [token for choice in first for token in choice["token_ids"]]
        if (tokens, "".join(choice["text"] for choice in first)) != (case.tokens, case.text):
            raise RuntimeError(f"{case.body} gave {tokens}, not {case.tokens}, or other text")
        return "exact"


def encode(body: Body | bytes, route: str = ROUTE) -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {route} HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


@contextlib.contextmanager
def new_socket() -> Iterator[socket.socket]:
    with socket.socket() as connection:
        connection.setblocking(False)
        yield connection


async def send(connection: socket.socket, port: int, data: bytes) -> None:
    loop = asyncio.get_running_loop()
    await loop.sock_connect(connection, (HOST, port))
    await loop.sock_sendall(connection, data)


async def receive_some(connection: socket.socket) -> bytes:
    return await asyncio.get_running_loop().sock_recv(connection, 1 << 16)


async def receive_all(connection: socket.socket) -> bytes:
    data = bytearray()
    while piece := await receive_some(connection):
        data += piece
    return bytes(data)


async def patient(port: int, case: Case, rng: random.Random) -> str:
    with new_socket() as connection:
        await send(connection, port, encode(case.body | {"stream": rng.random() < 0.5}))
        return Reply(await receive_all(connection)).judge(case)


async def leaving(port: int, case: Case, rng: random.Random) -> str:
    """Leaves while sending, queued or being answered, with a FIN or with a reset."""
    data = encode(case.body | {"stream": rng.random() < 0.5})
    with new_socket() as connection:
        if rng.random() < 0.5:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        await send(connection, port, data[: rng.randrange(4 * len(data))])
        await asyncio.sleep(rng.expovariate(2))
    return "disconnected"


async def stalling(port: int, case: Case, rng: random.Random) -> str:
    """Asks for much output, and reads none for a time that may be too long."""
    with new_socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        # Small segments keep the server's kernel from taking megabytes on its behalf.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
        await send(connection, port, encode(case.body | {"stream": True, "logprobs": 20, "n": 2}))
        await asyncio.sleep(rng.uniform(0, 4 * TRANSFER_TIMEOUT_S))
        try:
            return "stalled, " + Reply(await receive_all(connection)).judge(case)
        except (http.client.IncompleteRead, ConnectionResetError):
            return "stalled, dropped"


async def mistaken(port: int, case: Case, rng: random.Random) -> str:
    data, status = rng.choice(
        [
            (encode(json.dumps(case.body).encode()[:-1]), 400),
            (encode(case.body | {"temperature": -1}), 400),
            (encode(case.body | {"prompt": [1 << 30]}), 400),
            (encode(case.body | {"max_tokens": 1 << 30}), 400),
            (encode(case.body | {"model": "another"}), 404),
            (encode(case.body, "/v1/completion"), 404),
            (b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n", 413),
            (b"not HTTP\r\n\r\n", 400),
        ]
    )
    with new_socket() as connection:
        await send(connection, port, data)
        reply = Reply(await receive_all(connection))
    if reply.status != status or not json.loads(reply.body)["error"]["message"]:
        raise RuntimeError(f"{data!r} got {reply.status} {reply.body!r}, not {status}")
    return "bad request, refused"
