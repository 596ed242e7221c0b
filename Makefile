PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 3

.PHONY: env test lint demo

env: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

test: env
	$(BIN)/python -m sandbox.tools
	$(BIN)/pytest -q -n $(WORKERS) --dist worksteal $(ARGS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: env
	@$(BIN)/python -m sandbox.demo
