PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-package install

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@

demo: install
	$(BIN)/python run_recbole_fair.py --model=KernelFilter --dataset=ml-100k --task=ranking --sensitive_attributes=age

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy --num-workers=2
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

test-package:
	PYTHON=$(PYTHON) tests/check_package.sh
