PYTHON ?= python3
# Flags for the demo, the decode benchmark or the tests of Thunder.
ARGS ?=
JOBS ?= $(shell nproc)
export MLIR_DIR
# clang-tidy reads the precompiled headers of the build.
.venv/installed wheel: export CC := clang-22
.venv/installed wheel: export CXX := clang++-22
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

CXX_FILES := $(shell find examples include lib python test tools -name '*.cpp' -o -name '*.[ch]')
BUILD_INPUTS := $(CXX_FILES) $(shell find CMakeLists.txt cmake include lib python test tools \
  -name CMakeLists.txt -o -name '*.cmake' -o -name '*.td' -o -name '*.ll' -o -name '*.in')

.PHONY: build demo test test-gpu test-thunder bench lint format docs wheel packages
.NOTPARALLEL:

build: .venv/installed

demo: build
	.venv/bin/python -m torch_xopt.demo $(ARGS)

test: build lint
	.venv/bin/lit -sv build/test
	OMP_NUM_THREADS=1 .venv/bin/pytest -q -n $(JOBS)

test-gpu: build
	.venv/bin/pytest -q --device cuda

# Thunder does not import on the newest PyTorch, so it has an environment of its own.
test-thunder: wheel
	test -d build/thunder || $(PYTHON) -m venv --without-pip build/thunder
	.venv/bin/pip --python build/thunder install --group thunder
	.venv/bin/pip --python build/thunder install --force-reinstall --no-deps --no-index -f dist torch-xopt
	build/thunder/bin/python -c 'import thunder'
	OMP_NUM_THREADS=1 build/thunder/bin/pytest -q test/python/test_thunder.py $(ARGS)

bench: build
	.venv/bin/python benchmarks/decode.py $(ARGS)
	.venv/bin/python benchmarks/products.py
	.venv/bin/python benchmarks/attention.py
	.venv/bin/python benchmarks/memory_bound.py
	.venv/bin/python benchmarks/startup.py
	.venv/bin/python benchmarks/copies.py

lint: build
	@clang-format-22 --dry-run -Werror $(CXX_FILES)
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy
	diff -r -x '*.d' build/include/xopt/docs docs/reference || { echo 'Run `make docs`.'; exit 1; }
	@echo clang-tidy; printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -n1 -P$(JOBS) clang-tidy-22 -p build --quiet

format: .venv/dependencies
	@clang-format-22 -i $(CXX_FILES)
	.venv/bin/ruff check --fix-only
	.venv/bin/ruff format

docs: build
	cp build/include/xopt/docs/*.md docs/reference
	.venv/bin/python tools/list-ops.py

wheel: build
	.venv/bin/pip wheel --no-deps --no-build-isolation -Cbuild-dir=build -w dist .

packages:
	@tools/install-packages

.venv/dependencies: pyproject.toml | packages
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet 'pip>=25.1'
	.venv/bin/pip install --group dev
	touch $@

build/mlir-dir: packages
	@mkdir -p build; echo '$(MLIR_DIR)' | cmp -s - $@ || { rm -f build/CMakeCache.txt; echo '$(MLIR_DIR)' > $@; }

.venv/installed: .venv/dependencies build/mlir-dir $(BUILD_INPUTS)
	.venv/bin/pip install --verbose --no-deps --no-build-isolation --editable . \
	  -Cbuild-dir=build -Ccmake.define.XOPT_BUILD_TESTS=ON
	touch $@
