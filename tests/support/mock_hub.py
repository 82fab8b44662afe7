"""A Hugging Face hub on loopback, with one model and faults on demand."""

import hashlib
import json
import re
import ssl
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

MODEL = "acme/tiny"


def blob_hash(name: str, data: bytes) -> str:
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Seen:
    """One request that the hub or its storage got."""

    storage: bool
    method: str
    path: str
    token: str | None
    range: str | None


class MockHub:
    """Redirects as huggingface.co does: small files within its origin, large ones to storage on
    another port. With `redirects` off it serves everything directly, as mirrors do."""

    def __init__(self, tls: ssl.SSLContext | None = None):
        self.redirects = True
        self.token: str | None = None  # if set, the model is gated
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.faults: dict[str, deque[str]] = defaultdict(deque)  # for a file's next downloads
        self.lies: dict[str, str] = {}  # headers that override the true ones
        self.seen: list[Seen] = []
        self.stalled = threading.Event()
        self.closed = threading.Event()
        self._servers = [self._start(tls, storage) for storage in (False, True)]
        self.url, self.storage_url = (
            f"{'https' if tls else 'http'}://127.0.0.1:{s.server_port}" for s in self._servers
        )

    def _start(self, tls, storage):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.hub, server.storage = self, storage
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self):
        self.closed.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def push(self, files: dict[str, bytes], ref: str = "main") -> str:
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def downloads(self, name: str) -> list[Seen]:
        """The requests that were answered with the file's bytes."""
        return [
            seen
            for seen in self.seen
            if seen.method == "GET"
            and re.fullmatch(rf".*/(direct|resolve)/[^/]+/{re.escape(name)}", seen.path)
            and (seen.path.startswith("/direct/") or not self.redirects)
        ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        self.hub = hub = self.server.hub
        token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        path = urlsplit(self.path).path
        hub.seen.append(Seen(self.server.storage, self.command, path, token, self.headers["Range"]))
        match [unquote(part) for part in path.split("/")[1:]]:
            case ["api", "models", "acme", "tiny", "revision", revision]:
                self.list_files(hub.refs.get(revision, revision))
            case ["acme", "tiny", "resolve", *_] if hub.token not in (None, token):
                self.reply(403 if token else 401, {"X-Error-Code": "GatedRepo"})
            case ["acme", "tiny", "resolve", revision, *name]:
                self.resolve(hub.refs.get(revision, revision), "/".join(name))
            case ["direct", commit, *name]:
                self.send_file(commit, "/".join(name))
            case _:
                self.reply(404 if token else 401, {"X-Error-Code": "RepoNotFound"})

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers | self.hub.lies).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def list_files(self, commit):
        if commit not in self.hub.commits:
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
            return
        siblings = [{"rfilename": name} for name in self.hub.commits[commit]]
        self.reply(200, {}, json.dumps({"id": MODEL, "sha": commit, "siblings": siblings}).encode())

    def resolve(self, commit, name):
        data = self.hub.commits[commit].get(name)
        if data is None:
            self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        elif not self.hub.redirects:
            self.send_file(commit, name)
        else:
            headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{blob_hash(name, data)}"'}
            location = f"/direct/{commit}/{name}?signature=secret"
            if name.endswith(".safetensors"):
                headers["X-Linked-Size"] = len(data)
                self.reply(302, headers | {"Location": self.hub.storage_url + location}, b"Found")
            else:
                self.reply(307, headers | {"Location": location}, b"Temporary Redirect")

    def send_file(self, commit, name):
        data = self.hub.commits[commit][name]
        faults = self.hub.faults[name]
        fault = faults.popleft() if faults and self.command == "GET" else None
        if fault and fault.isdigit():
            self.reply(int(fault), {}, b"an error page")
            return

        status, headers = 200, {"ETag": f'W/"{blob_hash(name, data)}"', "X-Repo-Commit": commit}
        if self.headers["Range"] and fault != "ignore-range":
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            start -= fault == "wrong-range"
            status, headers = 206, {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
            data = data[start:]
        if fault == "slow":
            time.sleep(0.2)
        if fault == "corrupt":
            data = data[:-1] + bytes([data[-1] ^ 1])
        if fault == "too-long":
            data += b"more"
        if fault not in ("cut", "stall"):
            self.reply(status, headers, data)
            return

        half = len(data) // 2
        self.reply(status, headers | {"Content-Length": len(data)}, data[:half])
        self.close_connection = True
        if fault == "stall":
            self.hub.stalled.set()
            self.hub.closed.wait()
