PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
RUNTIME := $(VENV)/.runtime
DEV := $(VENV)/.dev
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist loadfile

# Tests and benchmarks start hundreds of processes, which should not each compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-fast lint format crds constraints e2e simulate test-install test-azure test-covalent test-oidc test-phoenix dist cluster-up cluster-test cluster-down bench-local bench-cluster

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-15s %s\n", $$1, $$2}' Makefile

demo: $(RUNTIME) ## Run an example here, with no cluster
	$(BIN)/towline run examples/squares.yaml

test: $(DEV) ## Run the tests that need no cluster and no root
	$(BIN)/pytest $(PARALLEL) $(ARGS)

test-fast: $(DEV) ## Run the unit tests and the simulator's scenarios, in under a minute
	$(BIN)/pytest $(PARALLEL) -m "not slow" tests/unit tests/simulation $(ARGS)

lint: $(DEV) ## Check style, types and the layers of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(DEV) ## Format the code
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

crds: $(RUNTIME) ## Generate crds/, the chart's copy, docs/reference.md and docs/job-states.md from the source
	$(BIN)/python -m towline.resources.crds .
	$(BIN)/python -m towline.resources.reference .
	$(BIN)/python -m towline_operator.core.model.job_states >docs/job-states.md

dist: $(DEV) ## Build the wheel, the sdist, the chart and the CRDs into dist/ (needs helm)
	rm -rf dist
	$(BIN)/python -m hatchling build
	helm package helm/towline --destination dist
	for crd in crds/*.yaml; do echo ---; cat $$crd; done >dist/towline-crds.yaml

constraints: ## Pin the versions that are in the virtual environment
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable; } >constraints.new
	mv constraints.new constraints.txt

e2e: $(DEV) ## Start a cluster, install Towline, test it, take it down (tests/e2e/README.md)
	tests/e2e/on-cluster $(BIN)/pytest $(or $(ARGS),tests/e2e)

simulate: $(DEV) ## Run the simulator on a range of seeds, such as SEEDS="1 1000" (default: 100,000, for hours)
	$(BIN)/python -m tests.simulation.chaos $(or $(SEEDS),1 100000)

test-install: $(DEV) ## Install the wheel, the sdist and a git URL on each Python, with the newest dependencies
	TOWLINE_EVERY_INSTALL=1 $(BIN)/pytest tests/packaging/test_install.py $(ARGS)

test-azure: $(DEV) ## Run the store against Azurite (needs npm)
	$(BIN)/pytest tests/azure $(ARGS)

test-covalent: $(DEV) ## Run real Covalent plugins, in an environment of their own
	tests/covalent/run

test-oidc: $(DEV) ## Sign in to the shared page through oauth2-proxy, on the test cluster
	tests/oidc/run $(ARGS)

test-phoenix: $(DEV) ## Send traces to a real backend, in an environment and a network of its own
	tests/phoenix/run

cluster-up: ## Start the test cluster if it is down, then build and install this checkout
	tests/e2e/deploy

cluster-test: $(DEV) ## The same, then run the tests in ARGS and leave the cluster up
	KEEP_CLUSTER=1 tests/e2e/on-cluster $(BIN)/pytest $(or $(ARGS),tests/e2e)

cluster-down: ## Take the test cluster down
	tests/e2e/testcluster down

bench-local: $(DEV) ## Measure Towline on this machine, beside Dask, Ray and Parsl (docs/performance.md)
	$(BIN)/python -m benchmarks.local $(ARGS)

bench-cluster: $(DEV) ## Measure Towline on a cluster, beside the API server itself (docs/performance.md)
	tests/e2e/on-cluster $(BIN)/python -m benchmarks.cluster $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Towline needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(RUNTIME): pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

$(DEV): pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(RUNTIME)
