PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark-setup

demo: .venv/installed
	$(BIN)/fomostream demo

# The kernels are compiled first, or each process would do it. Kafka's tests mostly wait, so the others run beside them.
test: .venv/installed
	$(BIN)/python -c "from fomostream.stream.preload import *; preload_kernels(Settings())"
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark-setup: .venv/installed
	$(BIN)/pip install --quiet --editable ".[benchmark]"

# Numba notices a change to a kernel's own file, but not to the files that it calls into.
.venv/installed: .venv/dependencies $(wildcard fomostream/evidence.py $(addprefix fomostream/,compiled/*.py model/*.py model/kernels/*.py paging/*.py schema/*.py signals/*.py))
	find fomostream -name '*.nb[ic]' -delete
	touch $@

.venv/dependencies: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
