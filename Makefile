PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint starter

# Without a terminal nobody could press Ctrl-C, so the demo ends after its first results.
demo: $(VENV)/.demo
	$(BIN)/dayshape demo $$(test -t 0 || echo --exit)

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 3 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs the public homes in ../shared/homes; see models/README.md.
starter: $(VENV)/.dev
	$(BIN)/dayshape model starter --out models/starter.json \
		$$($(BIN)/python -m tests.benchmarks.homes build/homes 'hue-*' 'opengrid-*' 'refit-*')

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
