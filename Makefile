# Each target installs what it needs into $(VENV), and again only when pyproject.toml changes.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test refresh fuzz stress test-arm test-install test-gpu bench bench-gpu lint accuracy
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-fmatic
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest --numprocesses auto $(ARGS)

# Writes what the file tests expect anew.
refresh: $(VENV)/.has-test
	FMATIC_TEST_REFRESH=1 $(BIN)/python -m pytest tests/passes tests/test_docs.py $(ARGS)

# What runs compiled code, in an arm64 Python under qemu-aarch64.
test-arm: build/arm/python $(VENV)/.has-test
	PYTHONPATH=src FMATIC_TEST_OTHER_PYTHON=$(BIN)/python \
		build/arm/python -m pytest $(or $(ARGS),@tests/on_arm.txt)

# Installs from a wheel and from a git URL, on the oldest and the newest Python that is claimed.
PYTHONS ?= python3.11 python3.13
test-install: $(VENV)/.has-test
	FMATIC_TEST_PYTHONS='$(PYTHONS)' $(BIN)/python -m pytest tests/test_install.py $(ARGS)

test-gpu: $(VENV)/.has-test $(VENV)/.has-gpu-peers
	FMATIC_TEST_GPU=1 $(BIN)/python -m pytest tests/gpu $(ARGS)

# ARGS picks cases, as in `make fuzz ARGS=20000:30000`.
fuzz: $(VENV)/.has-test
	$(if $(ARGS),,FMATIC_TEST_EVERY_CASE=1 $(BIN)/python -m pytest --numprocesses auto \
		tests/frontends/python/numpy/test_functions.py)
	$(BIN)/python -m tests.fuzz readers $(ARGS)
	$(BIN)/python -m tests.fuzz programs $(ARGS)

stress: $(VENV)/.has-test
	FMATIC_TEST_STRESS=1 $(BIN)/python -m pytest tests/stress $(ARGS)

bench-gpu: $(VENV)/.has-gpu-peers
	$(BIN)/python -m benchmarks.gpu $(ARGS)

bench: $(VENV)/.has-bench $(VENV)/.has-test
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.has-lint $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

accuracy: $(VENV)/.has-test
	$(BIN)/python -m scripts.measure_accuracy $(ARGS)

build/arm/python: scripts/arm_python.sh | $(BIN)/pip
	scripts/arm_python.sh build/arm $(BIN)/pip

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-fmatic: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
