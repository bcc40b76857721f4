PYTHON ?= python3
OLDEST_PYTHON ?= 3.10
NEWEST_PYTHON ?= 3.14
BIN := .venv/bin
PYTEST := -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: demo test test-full test-distributed test-oldest test-newest lint bench schema

demo: .venv/installed
	@$(BIN)/python -m dev.demo

test: lint
	$(BIN)/python $(PYTEST) -m 'not full' $(ARGS)

test-full: .venv/installed
	$(BIN)/python $(PYTEST) -m full $(ARGS)

test-distributed: .work/distributed/installed
	.work/distributed/bin/python -m pytest --override-ini=addopts=--import-mode=importlib --timeout=900 tests/distributed

# The lowest version of each dependency on Python 3.10, and the highest on the newest Python that Airflow supports.
test-oldest test-newest: test-%: .work/%/installed
	.work/$*/bin/python $(PYTEST) $(ARGS)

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

.work/distributed/installed: EXTRAS = distributed
.work/oldest/installed .work/newest/installed: EXTRAS = openlineage,test
.work/oldest/installed: PYTHON = $(OLDEST_PYTHON)
# Airflow 3.2.0 does not cap these two, and cannot run a task with their latest versions.
.work/oldest/installed: PINS = --constraint .work/oldest/lowest.txt 'fastapi<0.136' 'cadwyn<7'
.work/newest/installed: PYTHON = $(NEWEST_PYTHON)
.work/%/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) $(@D)
	sed -n '/^dependencies/,/^]/s/ *"\([a-z-]*\)[^"]*>=\([0-9.]*\)".*/\1==\2/p' $< > $(@D)/lowest.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python $(PINS) --editable '.[$(EXTRAS)]'
	@touch $@

# An environment of their own, because tlf-pgreconcile also installs a `pgreconcile` command.
.work/peers/installed: benchmarks/peers.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .work/peers
	$(BIN)/uv pip install --quiet --compile-bytecode --python .work/peers/bin/python --requirement $<
	@touch $@
