PYTHON ?= python3
BIN := .venv/bin
PIP := RACKFIT_COMPILE=0 $(BIN)/pip install --quiet --disable-pip-version-check
SLOW := broker property placer/test_cases.py placer/test_shortcuts.py placer/storage/test_restore.py \
	placer/storage/test_snapshots.py placer/scheduling/test_fairness.py

.PHONY: install run up test quick lint compiled bench chaos protos

install: .venv/installed

run: install
	@$(BIN)/rackfit replay examples/small-cluster.jsonl

up: install
	@$(BIN)/rackfit up

# The tests start over a thousand processes, which may not be allowed to keep what they compile.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q client services shared harness chaos
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(TEST_FLAGS)

quick: .venv/installed-dev
	$(BIN)/pytest --numprocesses=2 --quiet $(addprefix --ignore=tests/,$(SLOW))

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The checkout itself stays plain. PYTHONPATH=build/compiled runs anything on the compiled build.
compiled: .venv/installed-dev
	rm -rf build/compiled
	RACKFIT_COMPILE=1 $(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target build/compiled .

bench: compiled
	$(PIP) --editable '.[plots]'
	PYTHONPATH=$(CURDIR)/build/compiled $(BIN)/python -m benchmarks.speed $(BENCH_FLAGS)

chaos: .venv/installed-dev
	$(BIN)/python -m chaos

protos: .venv/installed-dev
	$(BIN)/python scripts/generate_protos.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rackfit needs Python 3.11 or later; name one with PYTHON=.")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(PIP) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/installed
