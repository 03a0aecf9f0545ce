PYTHON ?= python3
BIN := .venv/bin
# Kafka's tests mostly wait, so the others run beside them. Idle OpenMP and BLAS threads would spin on the same cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadgroup

.PHONY: demo test test-slow kernels lint benchmark-setup

demo: .venv/installed
	$(BIN)/fomostream demo

test: kernels
	$(PYTEST) -m "not slow"

test-slow: kernels
	$(PYTEST) -m slow

# Compiled first, or each of the tests' processes would do it.
kernels: .venv/installed
	$(BIN)/python -m compileall -q fomostream
	$(BIN)/python -c "from fomostream.preload import *; share_compilation(); preload_kernels(Settings())"

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark-setup: .venv/installed
	$(BIN)/pip install --quiet --editable ".[benchmark]"

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
