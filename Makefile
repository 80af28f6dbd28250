PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all check bench

demo: .venv/ready
	$(BIN)/newsrank demo

test: check
	$(BIN)/pytest -m "not slow"

test-all: check
	$(BIN)/pytest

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
