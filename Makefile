PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: train test

# Options go in ARGS: make train ARGS="--task health_gathering"
train: $(VENV)/.game
	$(BIN)/python agents/train_ppo.py $(ARGS)

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra, so that pip runs again only when pyproject.toml changes.
$(VENV)/.game $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[$*]"
	touch $@
