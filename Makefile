# Each target installs what it needs into $(VENV), and again only when pyproject.toml changes.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Other Pythons are unpacked here, and kept.
ENVS ?= build

.PHONY: demo test refresh fuzz stress test-arm test-install test-gpu bench bench-gpu lint accuracy
.PHONY: test-core test-pythons test-windows wheel
.PRECIOUS: $(VENV)/.has-% $(ENVS)/python-%/.made

demo: $(VENV)/.has-fmatic
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest --numprocesses auto $(ARGS)

# Writes what the file tests expect anew.
refresh: $(VENV)/.has-test
	FMATIC_TEST_REFRESH=1 $(BIN)/python -m pytest tests/passes tests/test_docs.py $(ARGS)

# What depends on the system, on Python or on NumPy. A test that lacks a library is skipped.
CORE = -m pytest -p no:cacheprovider $(or $(ARGS),@tests/core.txt)
test-core test-pythons test-python-% test-windows: export FMATIC_TEST_NO_SKIPS =
test-core: $(VENV)/.has-core
	$(BIN)/python $(CORE)

# The same from a wheel, in conda-forge's Pythons. Each has the newest NumPy that it can.
CONDA_oldest = python=3.11
NUMPY_oldest = ==2.0.0
CONDA_newest = python=3.15
CONDA_free-threaded = $(CONDA_3.14t)
CONDA_3.13t = python=3.13.*=*_cp313t
CONDA_3.14t = python=3.14.*=*_cp314t
test-pythons: test-python-oldest test-python-newest test-python-free-threaded
test-python-%: $(ENVS)/python-%/.made wheel
	$(ENVS)/python-$*/bin/python -m pip install --quiet --no-deps --force-reinstall $(WHEEL)
	PYTHONPATH= $(ENVS)/python-$*/bin/python $(CORE)

# The same in a Windows Python under Wine, and C programs that call code for Windows.
test-windows: $(ENVS)/windows/python wheel $(VENV)/.has-core
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(ENVS)/windows/root/Lib/site-packages $(WHEEL)
	PYTHONPATH= $(ENVS)/windows/python $(CORE) tests/runtime/test_gpu.py
	FMATIC_TEST_WINE=$(abspath $(ENVS))/windows/wine \
		$(BIN)/python -m pytest tests/targets/x86/test_windows.py

# What runs compiled code, in an arm64 Python under qemu-aarch64.
test-arm: build/arm/python $(VENV)/.has-test
	PYTHONPATH=src FMATIC_TEST_OTHER_PYTHON=$(BIN)/python \
		build/arm/python -m pytest $(or $(ARGS),@tests/on_arm.txt)

# Installs from a wheel and from a git URL, on the oldest and the newest Python that is claimed.
PYTHONS ?= python3.11 python3.15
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
	$(BIN)/mypy --platform win32 --follow-imports silent src/fmatic/runtime/platform/windows.py
	$(BIN)/lint-imports

accuracy: $(VENV)/.has-test
	$(BIN)/python -m scripts.measure_accuracy $(ARGS)

# From a copy, since a build leaves files behind that would join the next one.
WHEEL = $(ENVS)/wheel/*.whl
wheel: | $(BIN)/pip
	rm -rf $(ENVS)/wheel && mkdir -p $(ENVS)/wheel/source
	cp -R pyproject.toml README.md LICENSE src $(ENVS)/wheel/source
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir $(ENVS)/wheel $(abspath $(ENVS))/wheel/source

$(ENVS)/python-%/.made:
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --override-channels \
		--channel conda-forge '$(or $(CONDA_$*),python=$*)' pip
	$(@D)/bin/python -m pip install --quiet --only-binary :all: \
		'numpy$(NUMPY_$*)' jinja2 pytest cloudpickle wasmtime
	touch $@

$(ENVS)/windows/python: scripts/windows_python.sh | $(BIN)/pip
	scripts/windows_python.sh $(@D) $(BIN)/pip

build/arm/python: scripts/arm_python.sh | $(BIN)/pip
	scripts/arm_python.sh build/arm $(BIN)/pip

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-fmatic: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-test: pyproject.toml | $(BIN)/pip
	$(BIN)/python scripts/install_available.py test
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
