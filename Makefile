PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test lint lowest

demo: .venv/installed
	$(BIN)/msss demo

# Build the manual, running the gallery. Open docs/_build/index.html.
docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs docs/_build

test: .venv/installed-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Run the demo and the tests on the oldest versions that pyproject.toml allows.
LOWEST := .venv/lowest
lowest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	rm -rf $(LOWEST)
	$(BIN)/uv venv --quiet --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--only-binary :all: --requirements pyproject.toml --extra test
	NUMBA_CACHE_DIR=$(LOWEST)/numba $(LOWEST)/bin/python -m msss demo --out $(LOWEST)/demo
	PYTHONPATH=$(CURDIR) NUMBA_CACHE_DIR=$(CURDIR)/$(LOWEST)/numba $(LOWEST)/bin/python -m pytest -q

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@ .venv/installed

.venv/installed-docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	touch $@ .venv/installed
