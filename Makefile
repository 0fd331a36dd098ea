PYTHON ?= python3
CONDA_PYTHON := .venv-python3.14/bin/python
HASS_PYTHON ?= $(or $(shell command -v python3.14),$(CONDA_PYTHON))
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint starter test-home-assistant test-image test-emhass test-node-red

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

# Needs the public corpus in ../shared/corpus; see models/README.md.
starter: $(VENV)/.starter
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m models.train ../shared/corpus --seed 0 --out models/starter.json

# The programs that read our topics, each in an environment of its own. Not part of CI.
test-home-assistant test-emhass: test-%: .venv-%/.ready
	.venv-$*/bin/pytest -q tests/consumers/test_$(subst -,_,$*)*.py

# Builds and runs the container and the add-on. Needs root, buildah, mmdebstrap and Chromium.
test-image: .venv-home-assistant/.ready
	tests/consumers/build_images.sh
	.venv-home-assistant/bin/pytest -q tests/consumers/test_image.py

test-node-red: $(VENV)/.dev .venv-node-red/.ready
	NODE_RED=$(CURDIR)/.venv-node-red/node_modules/.bin/node-red \
		$(BIN)/pytest -q tests/consumers/test_node_red.py

$(CONDA_PYTHON):
	$(if $(shell command -v micromamba),,$(error Install python3.14 or micromamba, or set HASS_PYTHON))
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-python3.14" --channel conda-forge python=3.14

.venv-home-assistant/.ready: | $(filter $(CONDA_PYTHON),$(HASS_PYTHON))
.venv-home-assistant/.ready: override PYTHON = $(HASS_PYTHON)
.venv-home-assistant/.ready .venv-emhass/.ready: .venv-%/.ready: pyproject.toml tests/consumers/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[report]' hypothesis pytest pytest-timeout \
		--requirement tests/consumers/$*.txt
	touch $@

.venv-node-red/.ready:
	npm install --prefix $(@D) --no-audit --no-fund node-red@4
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo $(VENV)/.dev $(VENV)/.starter: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
