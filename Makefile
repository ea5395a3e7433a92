PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
OLDEST ?= .venv-oldest
BIN = $(VENV)/bin
CORE = tests/base/test_internals.py tests/base/test_fast_paths.py tests/training/test_fit_on_env.py \
	tests/policies/test_numpy_graph.py tests/rollouts/test_autoreset.py tests/agents/test_contract.py \
	tests/envs/test_tensor_envs.py tests/data/test_reading.py tests/data/test_logs.py \
	tests/stored/test_old_files.py
PYTEST = $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder


.PHONY: demo test test-more test-oldest test-slow lint docs benchmark

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-dev
	$(PYTEST)

test-more: $(VENV)/.installed-dev
	$(PYTEST) -m "slow and not long_run"

# The core tests at the floors of setup.cfg, and then the files written there at the newest versions.
test-oldest: $(VENV)/.installed-dev $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile $(CORE)
	$(OLDEST)/bin/python -m tests.stored.across_stacks write $(OLDEST)/written
	$(BIN)/python -m tests.stored.across_stacks read $(OLDEST)/written

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m long_run

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

benchmark: $(VENV)/.installed-dev $(PEERS)/.installed
	$(BIN)/python -m pip install -q -e ".[benchmarks]"
	$(BIN)/python -m benchmarks.speed --peers-python $(PEERS)/bin/python
	$(BIN)/python -m benchmarks.solve auto
	$(BIN)/python -m benchmarks.solve peers --peers-python $(PEERS)/bin/python
	$(BIN)/python -m benchmarks.solve table
	taskset -c 0 $(BIN)/python -m benchmarks.minute
	for cores in 0 0,1; do taskset -c $$cores $(BIN)/python -m benchmarks.minute slow-env --seeds 0 1 2; done
	$(BIN)/python -m benchmarks.features kerasrl
	$(PEERS)/bin/python -m benchmarks.features peers
	$(BIN)/python -m benchmarks.features table
	$(BIN)/python benchmarks/costs.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	@echo "Installing TensorFlow and kerasrl into $(VENV). This takes a few minutes, once."
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@ $(VENV)/.installed

$(OLDEST)/.installed: setup.cfg tests/floors.py | $(VENV)/.installed-dev
	$(PYTHON) -m venv --clear $(OLDEST)
	$(BIN)/python -m tests.floors > $(OLDEST)/floors.txt
	$(OLDEST)/bin/python -m pip install -q --no-compile -c $(OLDEST)/floors.txt \
		-e ".[data,multiagent]" hypothesis pytest pytest-xdist
	touch $@

$(PEERS)/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install -q -r $<
	$(PEERS)/bin/python -m pip install -q --no-deps "d3rlpy>=2.8,<2.9"
	touch $@
