PYTHON ?= python3
BIN := .venv/bin
OLDEST ?= build/oldest

.PHONY: install demo test lint benchmark oldest

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/capsweep run demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python -m benchmarks

# The demo and the backbones, with every direct dependency at exactly its lower bound.
oldest: $(OLDEST)/installed
	rm -rf $(OLDEST)/workspace
	$(OLDEST)/bin/capsweep run demo --workspace $(OLDEST)/workspace
	$(OLDEST)/bin/pytest -q tests/trainable/corpus/features/test_backbone*.py

$(OLDEST)/installed: pyproject.toml
	test -x $(OLDEST)/bin/python || $(PYTHON) -m venv $(OLDEST)
	sed -nE 's/^ +"([a-z0-9.-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/bounds.txt --editable '.[ccg]' hypothesis pytest
	touch $@
