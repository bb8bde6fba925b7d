PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
LOADERS ?= $(HOME)/.cache/trainmedic/loaders

.PHONY: bench chaos check demo test test-frameworks test-loaders test-stores test-upgrade lint image example-image generate

# CONTEXT=kind-kind runs it on a cluster of your own: see docs/tasks/demo.md.
demo:
	@$(PYTHON) -m hack.demo $(if $(CONTEXT),--context '$(CONTEXT)') \
		$(if $(IMAGE),--image '$(IMAGE)') $(if $(TRAINER_IMAGE),--trainer-image '$(TRAINER_IMAGE)')

# Run this before each commit. It starts no cluster.
check: lint
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 tests/unit

# ARGS=tests/unit runs one tier. docs/development/local-cluster.md says how to run tests/e2e on a cluster of your own.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses=4 --dist=loadgroup --no-loadscope-reorder $(ARGS)

# Runs the checkpoint code against MinIO and Azurite, which the tests start on loopback.
test-stores: $(INSTALLED)
	$(BIN)/pytest --numprocesses=2 tests/stores $(ARGS)

# Runs the examples, with their real frameworks, on the local cluster. ARGS='-k jax' runs one.
test-frameworks: $(INSTALLED)
	$(BIN)/pytest tests/frameworks $(ARGS)

# Upgrades from the first release and the latest, whose charts and images are built from git's history.
test-upgrade: $(INSTALLED)
	$(BIN)/pytest tests/upgrade $(ARGS)

# Checks the verdicts against the frameworks' own loaders, which take gigabytes, in a venv of their own.
test-loaders: $(LOADERS)/installed
	$(LOADERS)/bin/pytest tests/loaders $(ARGS)

# SEED=7 FAULTS=50 chooses the schedule: see docs/development/chaos.md.
chaos:
	@$(PYTHON) -m hack.chaos $(if $(SEED),--seed '$(SEED)') $(if $(FAULTS),--faults '$(FAULTS)') $(ARGS)

# ARGS='gang --quick' runs one, smaller; ARGS=--write refreshes docs/development/performance.md.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

image:
	@$(PYTHON) hack/image

example-image:
	@$(PYTHON) hack/image example

generate: $(INSTALLED)
	$(BIN)/python -m hack.generate

# PyTorch is for tests and examples only.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]' torch==2.13.0 numpy
	touch $@

$(LOADERS)/installed: pyproject.toml tests/loaders/requirements.txt
	$(PYTHON) -m venv $(LOADERS)
	$(LOADERS)/bin/pip install --quiet torch==2.13.0
	$(LOADERS)/bin/pip install --quiet --editable . pytest pytest-timeout -r tests/loaders/requirements.txt
	touch $@
