# The Python of .python-version where it is installed, since a newer one lacks builds of some libraries.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: train test

# Options go in ARGS: make train ARGS="--task health_gathering"
train: $(VENV)/.game
	$(BIN)/python agents/train_ppo.py $(ARGS)

test: $(VENV)/.dev $(VENV)/fp8
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal
	PYTHONPATH=$(VENV)/fp8 $(BIN)/pytest -q tests/world_model/release/test_fp8.py

# Kept apart, since diffusers would import it, slowly and with warnings, in every other test.
$(VENV)/fp8: | $(BIN)/python
	$(BIN)/python -m pip install --no-deps --no-compile --target $@ torchao

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra, so that pip runs again only when pyproject.toml changes.
$(VENV)/.game $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[$*]"
	touch $@
