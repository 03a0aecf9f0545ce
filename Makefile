PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark-setup

demo: .venv/installed
	$(BIN)/fomostream demo

# The kernels are compiled first, or each process would do it. Kafka's tests mostly wait, so the others run beside them.
test: .venv/installed
	$(BIN)/python -c "from fomostream.preload import *; share_compilation(); preload_kernels(Settings())"
	$(BIN)/pytest --numprocesses 3 --dist loadgroup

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
