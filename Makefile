PYTHON ?= python$(shell cat .python-version)
PORT ?= 8000
BIN := .venv/bin
# One thread for each worker process, so that the workers do not compete for cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: run install test test-slow lint

run: install
	$(BIN)/streetrisk serve --demo --port $(PORT)

install: .venv/installed

test: .venv/installed-dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[train]'
	touch $@

# Separate from `install`, because it needs a C++ compiler: pyclipper has no wheel for Python 3.15.
.venv/installed-dev: .venv/installed
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev,train]'
	touch $@
