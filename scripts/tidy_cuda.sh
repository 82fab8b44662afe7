#!/bin/bash
# tidy_cuda.sh [FILE.cu...]
#
# Runs clang-tidy on CUDA files, by default all of them. It cannot read nvcc's compile commands, so
# it is given clang's own. JOBS of them run at once.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! grep -qsE '^SLUICE_CUDA:BOOL=(ON|TRUE|1)$' build/CMakeCache.txt; then
  echo "Skipping the .cu files: this build has no CUDA back end."
  exit 0
fi
nvcc=$(sed -n 's/^CMAKE_CUDA_COMPILER:[A-Z]*=//p' build/CMakeCache.txt)
toolkit=$(dirname "$(dirname "$(realpath "$nvcc")")")

# clang 19 includes these two, which CUDA 13 dropped or made optional.
stubs=build/tidy-cuda
mkdir -p $stubs
touch $stubs/{texture_fetch_functions,curand_mtgp32_kernel}.h

# Those in tests/conformance need CUTLASS, which lint does not install.
(($# > 0)) || set -- $(find kernels tests -name '*.cu' ! -path '*/conformance/*')
printf '%s\n' "$@" |
  xargs -P "${JOBS:-2}" -I FILE clang-tidy-19 --quiet FILE -- \
    -x cuda --cuda-host-only --cuda-gpu-arch=sm_80 -nocudalib -Wno-unknown-cuda-version \
    --cuda-path="$toolkit" -std=c++20 -I"$PWD" -isystem $stubs -isystem "$toolkit/include/cccl"
