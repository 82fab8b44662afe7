"""Drives tests/chat/probe/template_probe.cc."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

PROBE = Path(os.environ.get("SLUICE_BUILD", "build")) / "tests" / "template_probe"


@dataclass
class Rendered:
    text: str | None = None
    spans: list[list[int]] = field(default_factory=list)
    error: str | None = None
    parsed: dict | None = None

    def client_text(self) -> str:
        data = self.text.encode()
        return "\0".join(data[begin:end].decode() for begin, end in self.spans)

    def other_text(self) -> str:
        data = self.text.encode()
        edges = [0, *(edge for span in self.spans for edge in span), len(data)]
        assert edges == sorted(edges)
        return "\0".join(data[edges[i] : edges[i + 1]].decode() for i in range(0, len(edges), 2))


class TemplateProbe:
    def __init__(self):
        self._process = subprocess.Popen([PROBE], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()
        assert self._process.returncode == 0

    def _ask(self, **request) -> Rendered:
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        return Rendered(**json.loads(self._process.stdout.readline()))

    def render(self, template: str, variables: dict) -> Rendered:
        return self._ask(template=template, variables=variables)

    def chat(self, folder: Path, messages: list[dict], reply=None, **options) -> Rendered:
        options = {"add_generation_prompt": True, **options}
        conversation = {"messages": messages, **options}
        return self._ask(folder=str(folder), conversation=conversation, reply=reply)
