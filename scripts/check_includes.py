"""Checks that includes are written from the root and run one way."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# What each folder may include besides itself. A subfolder's entry adds to its parent's.
MAY_INCLUDE: dict[str, set[str]] = {
    "base": set(),
    "text": {"base"},
    "kernels": {"base"},
    "scheduler": {"base"},
    "engine": {"base", "kernels", "scheduler", "text"},
    "engine/parallel": {"proto"},
    "server": {"base", "proto", "scheduler", "text"},
    "cli": {"base", "engine", "kernels", "proto", "scheduler", "server", "text"},
}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.+?)[">]')
SUFFIXES = {".cc", ".h", ".cu", ".cuh"}


def folder_of(header: str) -> str:
    return "proto" if header.endswith(".pb.h") and "sluice" in header else header.split("/")[0]


def faults(source: Path) -> Iterator[str]:
    allowed = {source.parts[0]}.union(*(MAY_INCLUDE.get(str(up), ()) for up in source.parents))
    for number, line in enumerate((ROOT / source).read_text("utf-8").splitlines(), start=1):
        if not (match := INCLUDE.match(line)):
            continue
        quote, header = match.groups()
        folder = folder_of(header)
        ours = folder in MAY_INCLUDE or folder in ("proto", "tests")
        if ours and folder not in allowed:
            yield f"{source}:{number}: {source.parts[0]}/ may not include {header}"
        elif ".." in header or (quote == '"' and (ROOT / source.parent / header).exists()):
            yield f"{source}:{number}: write {header} from the repository's root"


def main() -> int:
    sources = {
        path.relative_to(ROOT)
        for folder in MAY_INCLUDE
        for path in (ROOT / folder).rglob("*")
        if path.suffix in SUFFIXES
    }
    found = [fault for source in sorted(sources) for fault in faults(source)]
    print("\n".join(found) or f"The includes of {len(sources)} files run one way.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
