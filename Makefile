PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEV_INSTALLED := .venv/dev-installed

.PHONY: install crawl test lint services bench soak

crawl: $(INSTALLED)
	$(BIN)/scrapy crawl countries $(ARGS)

install: $(INSTALLED)

test: $(DEV_INSTALLED)
	@$(BIN)/python -m compileall -q crawlproj # The tests start hundreds of processes.
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal $(ARGS)

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

services: $(INSTALLED)
	$(BIN)/python -m tests.support.services

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(DEV_INSTALLED)
	$(BIN)/python -m tests.soak $(ARGS)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("crawlproj needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@

$(DEV_INSTALLED): $(INSTALLED) requirements-dev.txt
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	@touch $@
