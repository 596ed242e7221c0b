PYTHON ?= python3
BIN := .venv/bin
# More than the cores, because a test spends much of its time waiting for a timer.
WORKERS ?= 4

.PHONY: env test test-quick lint demo bench soak forecast generate manifest image-test

env: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

test: env
	$(BIN)/python -m sandbox.tools
	$(BIN)/python -m compileall -q guardian sandbox
	$(BIN)/pytest -q -n $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick: env
	$(BIN)/pytest -q -n 2 -m "not cluster" $(ARGS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: env
	@$(BIN)/python -m sandbox.demo

bench: env
	$(BIN)/python -m sandbox.bench $(ARGS)

soak: env
	$(BIN)/python -m sandbox.soak $(ARGS)

forecast: env
	$(BIN)/python -m sandbox.forecast $(ARGS)

# Rewrites the files that are made from the registry of checks.
generate: env
	$(BIN)/python -m deploy.alerts
	$(BIN)/guardian rules schema > rules/schema.json

manifest: env
	$(BIN)/python -m deploy.manifest

# Needs root, buildah and mmdebstrap. Too slow for CI.
image-test: env
	$(BIN)/python -m sandbox.image
	$(BIN)/pytest -q tests/deploy/in_image.py
