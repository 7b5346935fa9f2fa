# Each target sets up what it needs, at the versions in requirements/.
PYTHON ?= python3
JOBS ?= $(shell $(PYTHON) -c 'import os; print(min(8, os.cpu_count()))')
DEVICE ?= cpu
MAIN := .venv/bin
VENDOR := .venv-vendor/bin
VLLM := .venv-vllm/bin
VLLM_RELEASE := 0.35.0
# Nine tenths of the installed modules are never imported, so Python compiles them on demand.
INSTALL := pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE
# For a suite that runs beside test/py: half the cores, and no workers where that is one.
SOME_WORKERS = $(filter-out 1,$(shell expr $(JOBS) / 2))
STAGES := lint test-lit test-py test-opinfo test-fuzz test-cuda test-vendor
# A failing stage does not stop the others, and each prints its output in one piece.
SIDE_BY_SIDE := --no-print-directory --jobs --keep-going \
	$(if $(filter output-sync,$(.FEATURES)),--output-sync=target)

.PHONY: demo test test-quick lint test-lit test-py test-py-quick test-opinfo test-fuzz test-cuda
.PHONY: test-vendor test-vendor-tools test-kernels test-browser test-checkpoints test-ranks test-asan
.PHONY: fuzz fuzz-uses fuzz-text mutants bench bench-scale families test-vllm bench-vllm

# The stages keep every core busy, so a thread that spins while it waits only takes their time.
test test-quick test-vllm: export OMP_WAIT_POLICY = passive
test test-quick: export OPENBLAS_NUM_THREADS = 1

demo: .venv/.simulate
	$(MAIN)/python -m examples.demo

# `make test ALSO=test-browser` adds a stage.
test:
	$(MAKE) $(SIDE_BY_SIDE) $(STAGES) $(ALSO)

test-quick:
	$(MAKE) $(SIDE_BY_SIDE) lint test-lit test-py-quick

lint: .venv/.dev
	$(MAIN)/ruff check .
	$(MAIN)/ruff format --check .
	$(MAIN)/mypy
	$(MAIN)/lint-imports --no-logo

test-lit: .venv/.dev
	$(MAIN)/lit -sv -j $(JOBS) test/lit

# This records the kernels and torch_npu calls that test-cuda and test-vendor check.
test-py: .venv/.bytecode
	rm -rf build/emitted
	$(MAIN)/pytest -n $(JOBS) --dist worksteal $(WHOLE) test/py

test-py-quick: .venv/.bytecode
	$(MAIN)/pytest -n $(JOBS) --dist worksteal --quick test/py

# Importing PyTorch's database changes torch's settings, so it has a process of its own.
test-opinfo: .venv/.bytecode
	$(MAIN)/pytest test/opinfo $(ARGS)

test-fuzz: .venv/.bytecode
	$(MAIN)/pytest $(addprefix -n,$(SOME_WORKERS)) test/fuzz

# This needs chromium on PATH.
test-browser: .venv/.bytecode
	$(MAIN)/pytest test/browser

test-cuda: test-py
	$(MAIN)/pytest test/cuda

test-vendor: test-py test-vendor-tools
	$(VENDOR)/pytest test/vendor -k recorded

# The part of test-vendor that need not wait for test-py.
test-vendor-tools: .venv-vendor/.installed
	$(VENDOR)/pytest test/vendor -k 'not recorded'

# `make test` leaves out the rest: this one downloads models, and the others are slow.
test-checkpoints: .venv/.dev
	$(MAIN)/pytest test/checkpoints

# Every case for cuda, and every kernel through the vendors' compilers. `make test` takes samples.
test-kernels: WHOLE = --whole
test-kernels: test-py .venv-vendor/.installed
	$(MAIN)/pytest --whole test/cuda
	$(VENDOR)/pytest --whole test/vendor/test_kernels.py

# Every family on 2 and 4 gloo ranks. `make test` takes samples.
test-ranks: .venv/.bytecode
	$(MAIN)/pytest -n $(JOBS) --whole test/py/transforms/test_sharding.py \
		$(patsubst %,test/py/tools/test_%_parallel.py,tensor sequence)

# The plug-in in vLLM's own engine and server. This downloads a model.
test-vllm: .venv-vllm/.installed
	$(VLLM)/pytest test/serving $(ARGS)

test-asan: .venv/.dev
	$(MAIN)/python scripts/under_asan.py -m pytest -k cpu \
		test/py/lower/test_kernels.py $(patsubst %,test/py/transforms/test_%.py,slice_concat stack_sum rope)

fuzz: .venv/.dev
	$(MAIN)/python test/fuzz/run.py $(ARGS)

fuzz-uses: .venv/.dev
	$(MAIN)/python test/fuzz/uses.py $(ARGS)

fuzz-text: .venv/.dev
	ASCIR_FUZZ_TEXT=10 $(MAIN)/pytest test/py/text/test_parsers.py

mutants: .venv/.dev
	$(MAIN)/python scripts/mutate_requires.py $(ARGS)

bench-scale: .venv/.dev
	$(MAIN)/python -m benchmarks.scale $(ARGS)

bench: .venv/.bench
	$(MAIN)/python -m benchmarks.run --device $(DEVICE) --update-docs

bench-vllm: .venv-vllm/.installed
	PYTHONPATH=test:. VLLM_LOGGING_LEVEL=ERROR $(VLLM)/python test/serving/measure.py $(ARGS)

# `make families ARGS="--check llama mpt"` takes only those, and leaves the manual as it is.
families: .venv/.bench
	$(MAIN)/python -m benchmarks.families $(or $(ARGS),--update-docs)

$(MAIN)/python:
	$(PYTHON) -m venv .venv

# Or each of the processes that start together would compile the same modules.
.venv/.bytecode: .venv/.dev
	$(MAIN)/python -c 'import pytest, torch._dynamo, triton.language, ascir.compiler.building'
	touch $@

.venv/.%: pyproject.toml requirements/main.txt | $(MAIN)/python
	$(MAIN)/$(INSTALL) -c requirements/main.txt torch==2.13.0
	$(MAIN)/$(INSTALL) -c requirements/main.txt -e '.[$*]'
	touch $@

# triton-ascend overwrites upstream Triton, so Huawei's tools get an environment of their own.
.venv-vendor/.installed: pyproject.toml requirements/vendor.txt
	$(PYTHON) -m venv .venv-vendor
	$(VENDOR)/$(INSTALL) -c requirements/vendor.txt torch==2.13.0
	$(VENDOR)/$(INSTALL) --no-deps -r requirements/vendor.txt
	$(VENDOR)/$(INSTALL) --no-deps -e .
	for release in 2.9.0 2.10.0; do \
		$(VENDOR)/$(INSTALL) -U --no-deps --target .venv-vendor/releases/$$release \
			torch_npu==$$release || exit 1; \
	done
	touch $@

# vLLM's wheels need a device. Its source builds without one, but pip would refuse that version's name.
.venv-vllm/.installed: pyproject.toml requirements/vllm.txt
	$(PYTHON) -m venv .venv-vllm
	$(VLLM)/$(INSTALL) -c requirements/vllm.txt torch==2.13.0
	$(VLLM)/$(INSTALL) -r requirements/vllm.txt
	VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=$(VLLM_RELEASE) $(VLLM)/$(INSTALL) \
		--no-deps --no-build-isolation --no-binary vllm vllm==$(VLLM_RELEASE)
	$(VLLM)/$(INSTALL) --no-deps -e .
	touch $@
