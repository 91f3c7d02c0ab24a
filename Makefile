# Needs only Python 3.11+ and make.
PYTHON ?= python3
CORES ?= 32
export PATH := $(CURDIR)/.venv/bin:$(PATH)
INSTALL := .venv/bin/uv pip install --quiet --compile-bytecode

.PHONY: all quick extended ui setup lint test bench lock clean

all: setup
	.venv/bin/snakemake --cores $(CORES) all

quick: setup
	.venv/bin/snakemake --cores $(CORES) all --config run=quick hydra="experiment=quick"

extended: setup
	.venv/bin/snakemake --cores $(CORES) extended

ui: setup
	.venv/bin/python -m analysis.tracking.ui

setup: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	test -x .venv/bin/pip || $(PYTHON) -m venv --clear .venv
	.venv/bin/pip install --quiet --constraint requirements.lock uv
	$(INSTALL) --python .venv --requirement requirements.lock
	$(INSTALL) --python .venv --no-deps --editable .
	.venv/bin/python -m compileall -q src
	touch $@

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

test: lint
	.venv/bin/pytest --numprocesses 2 --dist worksteal

bench: setup .venv-dynamo/installed
	.venv/bin/python benchmarks/speed.py

.venv-dynamo/installed: benchmarks/dynamo.lock | setup
	$(PYTHON) -m venv --clear .venv-dynamo
	$(INSTALL) --python .venv-dynamo --no-deps --requirement $<
	touch $@

lock: setup
	.venv/bin/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

clean:
	rm -rf results .snakemake
