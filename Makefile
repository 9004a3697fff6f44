PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint

demo: .venv/.demo
	$(BIN)/turnmeter run --quiet -- $(BIN)/python examples/hidden_calls/agent.py
	@echo
	$(BIN)/turnmeter show

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --quiet

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# .venv/.demo and .venv/.dev each stand for the extra of that name.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	@touch $@
