PYTHON ?= python3
BIN := .venv/bin
# Two files of tests run at once, so idle threads must sleep instead of spinning.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-all check bench

demo: .venv/ready
	$(BIN)/newsrank demo

test: check
	$(PYTEST) -m "not slow"

test-all: check
	$(PYTEST)

check: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python benchmarks/interfaces.py

.venv/ready: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
