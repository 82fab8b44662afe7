#!/bin/bash
# fetch_source.sh NAME VERSION SHA256 FOLDER
#
# Has pip put a Python package's source archive into FOLDER, from whichever index it is set to use.
set -euo pipefail
name=$1 version=$2 sha256=$3 folder=$4

mkdir -p "$folder"
scratch=$(mktemp -d "$folder/partial.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

echo "$name==$version --hash=sha256:$sha256" >"$scratch/requirement.txt"
python3 -m venv "$scratch/venv"
"$scratch/venv/bin/python" -m pip download --quiet --no-deps --no-binary "$name" \
  --require-hashes --requirement "$scratch/requirement.txt" --dest "$scratch"
mv "$scratch/$name-$version.tar.gz" "$folder"
