PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint notebooks bench bench-newest bench-nests bench-first-calls bench-solvers bench-sparse gpt2

demo: $(VENV)/.core
	$(BIN)/python examples/lynx_hare.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict defgrad tests/typed_use.py
	$(BIN)/lint-imports

notebooks: $(VENV)/.test $(VENV)/.lint
	$(BIN)/python notebooks/execute.py $(ARGS)

bench: $(VENV)/.bench $(VENV)/.torch
	$(BIN)/python -m benchmarks $(ARGS)

# The newest JAX needs Python 3.13. PyTorch still runs in the first environment.
bench-newest: $(VENV)/.bench $(VENV)/.torch
	$(MAKE) PYTHON=python3.13 VENV=.venv-3.13 .venv-3.13/.bench
	.venv-3.13/bin/python -m benchmarks --torch $(BIN)/python $(ARGS)

bench-nests: $(VENV)/.bench
	$(BIN)/python -m benchmarks.nests $(ARGS)

bench-first-calls: $(VENV)/.core
	$(BIN)/python -m benchmarks.first_calls $(ARGS)

bench-solvers: $(VENV)/.bench
	$(BIN)/python -m benchmarks.solvers $(ARGS)

bench-sparse: $(VENV)/.asdex
	$(BIN)/python -m benchmarks.sparse_jacobians $(ARGS)

gpt2: $(VENV)/.gpt2
	$(BIN)/python examples/gpt2.py $(ARGS)

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --no-compile -e .
	touch $@

# One stamp for each extra in pyproject.toml.
$(VENV)/.%: $(VENV)/.core
	$(BIN)/python -m pip install -q --no-compile -e ".[$*]"
	touch $@
