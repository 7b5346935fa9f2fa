# Each target sets up what it needs, at the versions in requirements/.
PYTHON ?= python3
JOBS ?= $(shell $(PYTHON) -c 'import os; print(min(8, os.cpu_count()))')
DEVICE ?= cpu
MAIN := .venv/bin
VENDOR := .venv-vendor/bin

.PHONY: demo test lint test-lit test-py test-opinfo test-fuzz test-cuda test-vendor
.PHONY: test-checkpoints test-asan fuzz fuzz-uses fuzz-text mutants bench bench-scale
.NOTPARALLEL:

demo: .venv/.simulate
	$(MAIN)/python -m examples.demo

test: lint test-lit test-py test-opinfo test-fuzz test-cuda test-vendor

lint: .venv/.dev
	$(MAIN)/ruff check .
	$(MAIN)/ruff format --check .
	$(MAIN)/mypy
	$(MAIN)/lint-imports --no-logo

test-lit: .venv/.dev
	$(MAIN)/lit -sv -j $(JOBS) test/lit

# This records the kernels and torch_npu calls that the next two put through the vendors' tools.
test-py: .venv/.dev
	rm -rf build/emitted
	$(MAIN)/pytest -n $(JOBS) --dist worksteal test/py

# Importing PyTorch's database changes torch's settings, so it has a process of its own.
test-opinfo: .venv/.dev
	$(MAIN)/pytest test/opinfo $(ARGS)

test-fuzz: .venv/.dev
	$(MAIN)/pytest -n $(JOBS) test/fuzz

# This needs chromium on PATH.
.PHONY: test-browser
test-browser: .venv/.dev
	$(MAIN)/pytest test/browser

test-cuda: test-py
	$(MAIN)/pytest -n $(JOBS) test/cuda

test-vendor: test-py .venv-vendor/.installed
	$(VENDOR)/pytest test/vendor

# `make test` leaves out the rest: this one downloads models, and the others are slow.
test-checkpoints: .venv/.dev
	$(MAIN)/pytest test/checkpoints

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

$(MAIN)/python:
	$(PYTHON) -m venv .venv

.venv/.%: pyproject.toml requirements/main.txt | $(MAIN)/python
	$(MAIN)/pip install -q -c requirements/main.txt torch==2.13.0
	$(MAIN)/pip install -q -c requirements/main.txt -e '.[$*]'
	touch $@

# triton-ascend overwrites upstream Triton, so Huawei's tools get an environment of their own.
.venv-vendor/.installed: pyproject.toml requirements/vendor.txt
	$(PYTHON) -m venv .venv-vendor
	$(VENDOR)/pip install -q -c requirements/vendor.txt torch==2.13.0
	$(VENDOR)/pip install -q --no-deps -r requirements/vendor.txt
	$(VENDOR)/pip install -q --no-deps -e .
	for release in 2.9.0 2.10.0; do \
		$(VENDOR)/pip install -q -U --no-deps --target .venv-vendor/releases/$$release \
			torch_npu==$$release || exit 1; \
	done
	touch $@
