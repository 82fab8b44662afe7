"""What the scheduler and the server cost by themselves, behind an executor that takes no time."""

import argparse
import json
import subprocess
from pathlib import Path

from servers import HOST, running

ROOT = Path(__file__).parents[1]
LOAD = "--num-prompts 512 --max-concurrency 256 --input-len 128 --output-len 1024 --vocab-size 256"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--tokenizer", type=Path, default=ROOT / "tests/fixtures/models/llama")
    args = parser.parse_args()
    null_executor = str(args.build / "null-executor")

    subprocess.run([null_executor], check=True)
    with running([null_executor, str(args.tokenizer)]) as server:
        bench = [str(args.build / "sluice"), "bench", f"http://{HOST}:{server.port}", "--json"]
        report = json.loads(subprocess.check_output([*bench, *LOAD.split()]))
    print(f"\n256 streams over HTTP: {report['output_tokens_per_s']:,.0f} tokens a second")


if __name__ == "__main__":
    main()
