"""Starts a server on loopback, loads it with `sluice bench`, and stops it."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
START_LIMIT_S = 300


@dataclass(frozen=True)
class Workload:
    title: str
    streams: int
    requests: int
    input_len: int
    output_len: int

    @property
    def context(self) -> int:
        return self.input_len + self.output_len

    def tokens_per_second(self, report: dict[str, Any]) -> float:
        asked = (self.requests * self.input_len, 0, self.requests * self.output_len)
        done = (report["input_tokens"], report["cached_tokens"], report["output_tokens"])
        if done != asked or report["without_usage"]:
            raise RuntimeError(f"(input, cached, output) tokens were {done}, not {asked}")
        if self.output_len == 1:
            return float(1000 * self.input_len / report["ttft_ms"]["mean"])
        if self.streams == 1:
            return float(1000 / report["tpot_ms"]["mean"])
        return float(report["output_tokens_per_s"])  # over the whole run, prefill included


WORKLOADS = {
    "decode": Workload("One-stream decode", streams=1, requests=1, input_len=16, output_len=128),
    "prefill": Workload("512-token prefill", streams=1, requests=2, input_len=512, output_len=1),
    "streams": Workload(
        "16 streams, 128 in, 128 out", streams=16, requests=16, input_len=128, output_len=128
    ),
    "long": Workload(
        "Decode at 8,000 tokens of context", streams=1, requests=1, input_len=8000, output_len=64
    ),
}


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    started: float

    def request(self, route: str, body: dict[str, Any] | None = None) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=60)) as client:
            if body is None:
                client.request("GET", route)
            else:
                client.request(
                    "POST", route, json.dumps(body), {"Content-Type": "application/json"}
                )
            response = client.getresponse()
            return response.status, response.read()

    def wait_until_healthy(self) -> None:
        while self.process.poll() is None and time.monotonic() - self.started < START_LIMIT_S:
            with contextlib.suppress(ConnectionError):
                if self.request("/health")[0] == 200:
                    return
            time.sleep(0.005)
        raise RuntimeError("the server did not start")

    def seconds_to_first_answer(self, model: str) -> float:
        """From the start of the process to the end of a short chat's reply."""
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        chat = {"model": model, "messages": messages, "max_tokens": 8, "temperature": 0}
        status, reply = self.request("/v1/chat/completions", chat)
        if status != 200:
            raise RuntimeError(f"the chat failed: {reply!r}")
        return time.monotonic() - self.started

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0])

    def load(self, sluice: Path, flags: dict[str, object]) -> dict[str, Any]:
        """The report of `sluice bench`."""
        command = [str(sluice), "bench", f"http://{HOST}:{self.port}", "--json"]
        command += [f"--{name}={value}" for name, value in flags.items()]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise RuntimeError(f"sluice bench failed: {result.stderr}{result.stdout}")
        return dict(json.loads(result.stdout))

    def measure(self, sluice: Path, workload: Workload, seed: int) -> float:
        flags: dict[str, object] = {
            "max-concurrency": workload.streams,
            "num-prompts": workload.requests,
            "input-len": workload.input_len,
            "output-len": workload.output_len,
            "seed": seed,
        }
        return workload.tokens_per_second(self.load(sluice, flags))


@contextlib.contextmanager
def running(command: list[str]) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = [*command, "--host", HOST, "--port", str(port)]
    with tempfile.TemporaryFile() as log:
        started = time.monotonic()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            server = Server(process, port, started)
            server.wait_until_healthy()
            yield server
        except RuntimeError as error:
            log.seek(0)
            error.add_note(f"{' '.join(command)}\n{log.read()[-2000:].decode(errors='replace')}")
            raise
        finally:
            process.kill()
            process.wait()


def sluice_command(binary: Path, model: str, threads: int) -> list[str]:
    flags = f"--threads {threads} --device cpu --grpc-port 0 --no-enable-prefix-caching"
    return [str(binary), "serve", model, *flags.split()]


@dataclass(frozen=True)
class Peer:
    """The llama-server of llama.cpp, or of a fork."""

    name: str
    binary: Path
    flags: tuple[str, ...]

    def command(
        self, gguf: Path, flash_attention: str, threads: int, streams: int, context: int
    ) -> list[str]:
        """One slot per stream and no more context than needed, since spare ones cost it time."""
        flags = (
            f"--threads {threads} --threads-batch {threads} --n-gpu-layers 0"
            f" --flash-attn {flash_attention} --parallel {streams}"
            f" --ctx-size {streams * (context // 256 + 1) * 256} --cache-ram 0"
        )
        return [str(self.binary), "--model", str(gguf), *flags.split(), *self.flags]
