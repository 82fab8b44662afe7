#!/bin/bash
# tidy.sh [FILE...]
#
# Runs clang-tidy on C++ and CUDA files, by default all of them. JOBS of them run at once.
set -euo pipefail
cd "$(dirname "$0")/.."

# Version 22 skips the system's headers, which makes it three times as fast.
tidy=$(command -v clang-tidy-22 || echo clang-tidy-19)

# tidy_each SUFFIX [ARGUMENT...]
tidy_each() {
  printf '%s\n' "${files[@]}" | { grep "\\$1\$" || true; } |
    xargs -r -P "${JOBS:-2}" -I FILE "$tidy" --quiet FILE "${@:2}"
}

files=("$@")
if (($# == 0)); then
  mapfile -t files < <(sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' build/compile_commands.json |
    grep -v '\.pb\.cc$' | sort -u)
fi

status=0
tidy_each .cc -p build || status=$?

if grep -qsE '^SLUICE_CUDA:BOOL=(ON|TRUE|1)$' build/CMakeCache.txt; then
  nvcc=$(sed -n 's/^CMAKE_CUDA_COMPILER:[A-Z]*=//p' build/CMakeCache.txt)
  toolkit=$(dirname "$(dirname "$(realpath "$nvcc")")")

  # clang includes these two, which CUDA 13 dropped or made optional.
  stubs=build/tidy-cuda
  mkdir -p $stubs
  touch $stubs/{texture_fetch_functions,curand_mtgp32_kernel}.h

  # It cannot read nvcc's compile commands, so it is given clang's own. Nor can it read PTX, and so
  # takes branches that differ only there for clones.
  tidy_each .cu --checks=-bugprone-branch-clone -- \
    -x cuda --cuda-host-only --cuda-gpu-arch=sm_80 -nocudalib \
    -Wno-unknown-cuda-version --cuda-path="$toolkit" -std=c++20 -I"$PWD" -isystem $stubs \
    -isystem "$toolkit/include/cccl" || status=$?
else
  echo "Skipping the .cu files: this build has no CUDA back end."
fi
exit $status
