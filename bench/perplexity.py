"""Both engines' perplexity on one GGUF file. They cut and score a text in the same way."""

import json
import re
import subprocess
from pathlib import Path

CONTEXT = 512


def output_of(binary: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [str(binary), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{result.stderr[-2000:]}")
    return result


def of_sluice(sluice: Path, gguf: Path, text: Path, chunks: int, threads: int) -> float:
    flags = f"--context {CONTEXT} --chunks {chunks} --threads {threads} --device cpu --json"
    report = json.loads(output_of(sluice, "eval", gguf, "--text", text, *flags.split()).stdout)
    return float(report["perplexity"]["value"])


def of_peer(llama_perplexity: Path, gguf: Path, text: Path, chunks: int, threads: int) -> float:
    flags = f"--ctx-size {CONTEXT} --chunks {chunks} --threads {threads} --n-gpu-layers 0"
    # Unless told not to, it reads a backslash in the text as an escape.
    result = output_of(llama_perplexity, "-m", gguf, "-f", text, "--no-escape", *flags.split())
    return float(re.findall(r"Final estimate: PPL = (\S+)", result.stderr + result.stdout)[0])
