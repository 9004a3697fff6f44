PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

FRAMEWORKS := $(basename $(notdir $(wildcard tests/frameworks/requirements/*.txt)))

.PHONY: demo quick test lint docs frameworks

demo: .venv/.demo
	$(BIN)/turnmeter run --quiet -- $(BIN)/python examples/hidden_calls/agent.py
	@echo
	$(BIN)/turnmeter show

quick: .venv/.dev
	$(BIN)/pytest --numprocesses auto --quiet --quick -rfE

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --quiet

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python docs/generate.py

# Their pins conflict, so each has an environment of its own. Without it, its tests are skipped.
frameworks: $(FRAMEWORKS:%=.venv-%/.built)

.venv-%/.built: tests/frameworks/requirements/%.txt | .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$* --requirement $<
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

# .venv/.demo and .venv/.dev each stand for the extra of that name.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	@touch $@
