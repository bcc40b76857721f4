PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench schema

demo: .venv/installed
	@$(BIN)/python -m dev.demo

test: lint
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/installed .work/peers/installed
	$(BIN)/python -m benchmarks $(ARGS)

schema: .venv/installed
	$(BIN)/python -m dev.config_schema

# uv installs Airflow in seconds, where pip takes minutes.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	@touch $@

# An environment of their own, because tlf-pgreconcile also installs a `pgreconcile` command.
.work/peers/installed: benchmarks/peers.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .work/peers
	$(BIN)/uv pip install --quiet --compile-bytecode --python .work/peers/bin/python --requirement $<
	@touch $@
