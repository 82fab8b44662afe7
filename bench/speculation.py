"""What speculation gains on editing text, and what it costs on writing freely.

Two servers run side by side, one of them speculating, and take each request in turn, so that a
change in the machine's speed falls on both. Their replies must be the same. No request is repeated.
"""

import argparse
import json
import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import Server, running, sluice_command

ROOT = Path(__file__).parents[1]

EDITS = [
    "Correct the spelling in this text, and give the whole text back:\n\n"
    "The old mill stands where the river leaves the hills. In spring the water rises quikly, and "
    "the keeper opens the gate before dawn so that the lower feilds do not flood. He has done this "
    "for thirty years, and he keeps a record of every opening in a green notebook. Visitors often "
    "ask why the work has not been given to a machine. He tells them that a machine would not "
    "notise the branches that gather under the bridge after a storm.",
    "Rename the variable `total` to `subtotal` in this code, and give the whole code back:\n\n"
    "def price(items, discount, tax_rate):\n    total = 0\n    for item in items:\n"
    "        if item.quantity <= 0:\n            raise ValueError('quantity must be positive')\n"
    "        total += item.unit_price * item.quantity\n    if discount is not None:\n"
    "        total -= discount.amount_for(total)\n    return round(total * (1 + tax_rate), 2)\n",
    "Replace Tuesday with Friday in this email, and give the whole email back:\n\n"
    "Dear Ms. Okafor,\n\nThank you for sending the drawings. We have moved the site visit to "
    "Tuesday, because the surveyor cannot come any sooner. Please meet us at the north entrance at "
    "nine, and bring the keys to the basement if you have them. If Tuesday does not suit you, let "
    "me know by the end of this week and we will find another day.\n\nKind regards,\nDaniel",
    'Change "port" to 9090 in this JSON, and give the whole JSON back:\n\n'
    '{"service": "inventory", "port": 8080, "replicas": 3, "database": {"host": "db.internal", '
    '"name": "stock", "pool_size": 20, "timeout_seconds": 5}, "features": ["search", "export", '
    '"audit"], "logging": {"level": "info", "format": "json"}}',
    "Fix the grammar in this paragraph, and give the whole paragraph back:\n\n"
    "Bees finds flowers by colour and by scent. When a worker return to the hive, she dances to "
    "show the others which way to fly and how far to go. The angle of the dance gives the "
    "direction of the food, measured from the sun, and its length gives the distance. On cloudy "
    "days the bees still manages, because they can see patterns of light that we cannot.",
]

SUBJECTS = ["a lighthouse", "a lost map", "winter", "an old robot", "a market", "two rivals"]
FORMS = ["story", "poem", "speech", "letter"]

WORKLOADS: dict[str, list[dict[str, Any]]] = {
    "editing": [{"text": text, "temperature": 0, "max_tokens": 160} for text in EDITS],
    "writing": [
        {"text": f"Write a {form} about {subject}.", "temperature": 1, "max_tokens": 48}
        for form in FORMS
        for subject in SUBJECTS
    ],
}


@dataclass(frozen=True)
class Timing:
    reply: str
    tokens: int
    decoding: float  # seconds from the first token to the last
    whole: float


def metric(server: Server, name: str) -> float:
    text = server.request("/metrics")[1].decode()
    return float(re.findall(rf"^vllm:{name}{{.*}} (\S+)$", text, re.M)[0])


def ask(server: Server, seed: int, text: str, **options: Any) -> Timing:
    body = {"messages": [{"role": "user", "content": text}], "seed": seed} | options
    before, start = metric(server, "request_decode_time_seconds_sum"), time.monotonic()
    status, reply = server.request("/v1/chat/completions", body)
    whole = time.monotonic() - start
    if status != 200:
        raise RuntimeError(f"the chat failed: {reply!r}")
    answer = json.loads(reply)
    return Timing(
        answer["choices"][0]["message"]["content"],
        answer["usage"]["completion_tokens"],
        metric(server, "request_decode_time_seconds_sum") - before,
        whole,
    )


def compare(plain: Server, guessing: Server, requests: list[dict[str, Any]]) -> str:
    counters = [f"spec_decode_num_{name}_tokens_total" for name in ("accepted", "draft")]
    before = [metric(guessing, name) for name in counters]
    pairs = []
    for seed, request in enumerate(requests):
        order = 1 if seed % 2 else -1
        slow, fast = [ask(server, seed, **request) for server in [plain, guessing][::order]][
            ::order
        ]
        if slow.reply != fast.reply:
            raise RuntimeError(f"the replies differ: {slow.reply!r} and {fast.reply!r}")
        pairs.append((slow, fast))
    accepted, guessed = (metric(guessing, n) - b for n, b in zip(counters, before, strict=True))

    tokens = sum(slow.tokens - 1 for slow, _ in pairs)
    without, with_it = (tokens / sum(pair[i].decoding for pair in pairs) for i in (0, 1))
    median = statistics.median(
        slow.decoding / fast.decoding for slow, fast in pairs if fast.decoding
    )
    whole = sum(slow.whole for slow, _ in pairs) / sum(fast.whole for _, fast in pairs)
    return (
        f"{without:.1f} | {with_it:.1f} | {with_it / without:.2f} | {median:.2f} | {whole:.2f} | "
        f"{accepted:.0f} of {guessed:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sluice", type=Path, default=ROOT / "build/sluice")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--speculative-config", default='{"method": "ngram"}')
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--requests", type=int, help="the most of each workload (default: all)")
    args = parser.parse_args()

    command = sluice_command(args.sluice, args.model, args.threads)
    with (
        running(command) as plain,
        running([*command, "--speculative-config", args.speculative_config]) as guessing,
    ):
        for server in plain, guessing:
            ask(server, 0, "Hello.", max_tokens=4)
        print("| Workload | Tokens/s without | With | Ratio | Median | With prefill | Accepted |")
        print("|---|---|---|---|---|---|---|")
        for name in args.workloads:
            row = compare(plain, guessing, WORKLOADS[name][: args.requests])
            print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
