"""Replays the Dockerfile in a debootstrap root, and refuses any instruction it does not know."""

import hashlib
import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from tests.support.debian_root import debian
from tests.support.server import ROOT
from tests.support.tools import output_of


def stages():
    """Each stage's base image and its (keyword, argument) pairs, by name."""
    text = re.sub(r"^#.*\n|\\\n", "", (ROOT / "Dockerfile").read_text(), flags=re.M)
    preamble, *sections = re.split(r"^FROM ", text, flags=re.M)
    images = dict(re.findall(r"^ARG (\w+)=(.*)$", preamble, re.M))
    found = {}
    for section in sections:
        head, *lines = filter(None, section.splitlines())
        image, name = re.fullmatch(r"\$\{(\w+)\} AS (\S+)", head).groups()
        found[name] = images[image], [tuple(line.split(maxsplit=1)) for line in lines]
    return found


def context():
    """The files that .dockerignore lets through, which must be a list of exceptions to `*`."""
    everything, *kept = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.M)
    assert everything == "*" and all(line.startswith("!") for line in kept)
    tops = [ROOT / line[1:] for line in kept]
    paths = [path for top in tops for path in (top, *top.rglob("*")) if path.is_file()]
    return sorted(path.relative_to(ROOT) for path in paths)


def copy(root, layer, argument):
    source, target = argument.split()
    files = {path: path for path in context()}
    if source != ".":
        files = {files[Path(source)]: Path(source).name}
    digests = {str(path): hashlib.sha256((ROOT / path).read_bytes()).digest() for path in files}

    def fill(folder):
        for path, name in files.items():
            destination = folder / root.workdir.lstrip("/") / target / name
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / path, destination)

    return root.add_layer(layer, (root.workdir, argument, digests), fill)


def run(root, layer, argument):
    mounts, recipe, inside = [], [argument], root
    if argument.startswith("--mount="):
        flag, argument = argument.split(maxsplit=1)
        match dict(pair.split("=") for pair in flag.removeprefix("--mount=").split(",")):
            case {"type": "cache", "target": target} if target.endswith("/ccache"):
                # The host's cache stands in, and its keys include the locale.
                mounts.append((output_of("ccache", "-k", "cache_dir").strip(), target, "rw"))
                names = [name for name in os.environ if name.startswith(("LANG", "LC_"))]
                shared = {name: os.environ[name] for name in names}
                shared["CCACHE_MAXSIZE"] = output_of("ccache", "-k", "max_size").strip()
                inside = replace(root, env=root.env | shared)
            case {"type": "bind", "from": stage, "source": source, "target": target}:
                other = build(stage)
                mounts.append((f"{other.layers[0]}{source}", target, "ro"))
                recipe.append(other.key)
            case _:
                raise NotImplementedError(flag)
    return root.add_layer(layer, recipe, lambda files: inside.run(files, argument, mounts))


def build(stage):
    image, instructions = stages()[stage]
    assert image == "debian:12-slim", f"debootstrap cannot stand in for {image}"
    root = debian()
    for index, (keyword, argument) in enumerate(instructions):
        match keyword:
            case "COPY":
                root = copy(root, f"{stage}-{index}", argument)
            case "RUN":
                root = run(root, f"{stage}-{index}", argument)
            case "WORKDIR":
                root = replace(root, workdir=argument)
            case "USER":
                root = replace(root, user=argument)
            case "ENV":
                root = replace(root, env=root.env | dict(w.split("=") for w in argument.split()))
            case "ENTRYPOINT":
                root = replace(root, entrypoint=tuple(json.loads(argument)))
            case "EXPOSE":
                pass
            case _:
                raise NotImplementedError(keyword)
    return root
