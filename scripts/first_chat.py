"""Does what a new user does: runs `make serve` and asks it something with the openai client."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable

import openai

READY = re.compile(r"ready .* at (http://\S+)")
TIME_LIMIT_S = 1800  # enough to build and to download the model


def wait_for_url(log: Iterable[str]) -> str:
    for line in log:
        print(line, end="")
        if match := READY.search(line):
            return match[1]
    sys.exit("make serve ended before the server was ready")


def ask(url: str, question: str) -> str:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
    reply = client.chat.completions.create(
        model=client.models.list().data[0].id,
        messages=[{"role": "user", "content": question}],
        temperature=0,
        max_tokens=32,
    )
    return reply.choices[0].message.content or ""


def main() -> None:
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"no answer in {TIME_LIMIT_S} s"))
    signal.alarm(TIME_LIMIT_S)
    with subprocess.Popen(
        ["make", "serve", "ARGS=--port 0"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as make:
        assert make.stdout is not None
        try:
            answer = ask(wait_for_url(make.stdout), "What is the capital of France?")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(make.pid, signal.SIGINT)  # as Ctrl-C does
    print(f"The model answered: {answer}")
    if "Paris" not in answer:
        sys.exit("expected the answer to name Paris")


if __name__ == "__main__":
    main()
