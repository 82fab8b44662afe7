# A front door to CMake and the test runners. docs/development.md describes each target.

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
CMAKE_FLAGS ?=
SANITIZE_FLAGS ?= -O0

# One job per core, unless that leaves a compiler less than 2 GiB.
JOBS ?= $(shell scripts/job_count.sh)

# Lets checkouts in different folders share compiled objects.
export CCACHE_BASEDIR ?= $(CURDIR)

VENV := build/venv
PYTHON := $(VENV)/bin/python
ORACLE_VENV := build/oracle
ORACLE_PYTHON ?= $(ORACLE_VENV)/bin/python

FOLDERS := base bench cli engine kernels scheduler server tests text
CXX_FILES = $(shell find $(FOLDERS) -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

# install_packages.sh unpacks Boost here where it cannot be installed.
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$(CURDIR)/build/boost/usr"
CTEST = ctest --output-on-failure --no-tests=error -j $(JOBS)

.NOTPARALLEL:
.PHONY: all packages configure cuda-tools serve deb test lint format reference sanitize tsan fuzz \
  soak conformance bench gpu-bundle

all: configure
	cmake --build build -j $(JOBS)

packages:
	@scripts/install_packages.sh build

configure: packages
	$(CONFIGURE) -B build $(CMAKE_FLAGS)

serve: all
	exec build/sluice serve $(MODEL) $(ARGS)

deb: all
	@scripts/install_packages.sh deb
	rm -rf build/deb
	cpack --config build/CPackConfig.cmake

# Only a build with CUDA has the simulator. A toolkit from PyPI lacks the tools that read SASS.
cuda-tools: all $(VENV)/installed
	@test ! -x build/gpusim-run || { command -v cuobjdump && command -v nvdisasm; } >/dev/null || \
	  $(PYTHON) -m pip install --quiet -r requirements/cuda.txt

test: all cuda-tools $(VENV)/installed
	cmake --build build -j $(JOBS) --target tests
	$(CTEST) --test-dir build
	$(PYTHON) -m pytest tests/e2e $(ARGS)

# Builds first, since clang-tidy needs the headers that protoc writes.
lint: all $(VENV)/installed
	@scripts/install_packages.sh lint
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) scripts/check_includes.py
	JOBS=$(JOBS) scripts/tidy.sh

format: $(VENV)/installed
	@scripts/install_packages.sh lint
	@clang-format-19 -i $(CXX_FILES)
	$(PYTHON) -m ruff check --select I --fix
	$(PYTHON) -m ruff format

reference: all
	build/sluice --help=markdown > docs/flags.md

sanitize: packages $(VENV)/installed
	$(CONFIGURE) -B build/asan -DSLUICE_SANITIZE=address,undefined -DSLUICE_GRPC=OFF \
	  -DCMAKE_BUILD_TYPE=Sanitize -DCMAKE_CXX_FLAGS_SANITIZE="$(SANITIZE_FLAGS)" $(CMAKE_FLAGS)
	cmake --build build/asan -j $(JOBS) --target all tests
	$(CTEST) --test-dir build/asan
	SLUICE_BUILD=build/asan SLUICE_BIN=build/asan/sluice \
	  $(PYTHON) -m pytest tests/e2e -m "not grpc" $(ARGS)

tsan: packages
	$(CONFIGURE) -B build/tsan -DSLUICE_SANITIZE=thread -DSLUICE_GRPC=OFF \
	  -DCMAKE_BUILD_TYPE=Sanitize -DCMAKE_CXX_FLAGS_SANITIZE="$(SANITIZE_FLAGS)" $(CMAKE_FLAGS)
	cmake --build build/tsan -j $(JOBS) --target base_test scheduler_test
	$(CTEST) --test-dir build/tsan -R '^(base|scheduler)$$'

# clang 19 finds deprecated names inside libstdc++ 12.
fuzz: packages $(VENV)/installed
	@scripts/install_packages.sh fuzz
	$(CONFIGURE) -B build/fuzz -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 \
	  -DSLUICE_SANITIZE=fuzzer-no-link,address,undefined -DSLUICE_GRPC=OFF -DCMAKE_BUILD_TYPE=Fuzz \
	  -DCMAKE_CXX_FLAGS_FUZZ="-O1 -Wno-deprecated-declarations" $(CMAKE_FLAGS)
	cmake --build build/fuzz -j $(JOBS) --target fuzzers
	$(PYTHON) tests/fuzz/run.py $(ARGS)

soak: all $(VENV)/installed
	$(PYTHON) bench/soak.py $(ARGS)

conformance: all cuda-tools $(if $(filter file,$(origin ORACLE_PYTHON)),$(ORACLE_VENV)/installed)
	@scripts/install_packages.sh conformance
	cmake --build build -j $(JOBS) --target tests
	$(ORACLE_PYTHON) -m pytest tests/conformance $(ARGS)

bench: all $(VENV)/installed
	$(if $(LLAMA_SERVER),,$(error set LLAMA_SERVER to the path of a llama-server binary))
	$(PYTHON) bench/compare.py "$(LLAMA_SERVER)" $(ARGS)

gpu-bundle: all $(VENV)/installed
	test ! -x build/gpusim-run || cmake --build build -j $(JOBS) --target cuda_tests
	$(PYTHON) bench/pack_gpu_bundle.py build

$(VENV)/installed: requirements/development.txt
$(ORACLE_VENV)/installed: requirements/conformance.txt
$(VENV)/installed $(ORACLE_VENV)/installed:
	@scripts/install_packages.sh python
	test -x $(@D)/bin/pip || python3 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $^
	@touch $@
