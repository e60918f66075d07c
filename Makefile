PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench

demo: .venv/.core
	$(BIN)/ridgekit fit examples/diabetes.csv --target progression

# Idle BLAS threads would spin, and take the cores from the other worker.
test: export OPENBLAS_THREAD_TIMEOUT = 4
test: .venv/.test
	$(BIN)/pytest -q -n 2
	PYTHONPATH=tests/swap $(BIN)/pytest -q -n 2 -c /dev/null -p swap_plugin -p no:cacheprovider -W ignore \
		--pyargs sklearn.linear_model.tests.test_ridge sklearn.tests.test_kernel_ridge

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/mkdocs build --strict --quiet

bench: .venv/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
