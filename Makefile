PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# One more than the cores, since tests often wait for the engine or the index.
WORKERS ?= $(shell echo $$(($$(getconf _NPROCESSORS_ONLN) + 1)))
# Outside the checkout, so that a user other than root can run what is there.
export HOSTS_FOLDER ?= /opt/harness-hosts
GPU_PYTHON ?= $(shell command -v $(PYTHON))
DEVICE ?= gpu
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)

.PHONY: run triage docs test test-slow test-hosts test-gpu test-gpu-host gpu-kit lint install benchmark accuracy

run: install
	$(BIN)/python -m harness build-and-run train-on-batch

# With no Docker engine, it takes the local runtime.
triage: install
	$(BIN)/python -m harness triage examples/report.md --runtime $$(docker info >/dev/null 2>&1 && echo docker || echo local)

install: $(VENV)/installed

docs: $(VENV)/installed-dev
	$(BIN)/python -m docs.generate --check
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

test: lint
	.ci/system-packages
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder -m 'not gpu and not slow'

test-slow: $(VENV)/installed-dev
	.ci/system-packages
	$(BIN)/pytest --numprocesses=$(WORKERS) -m slow

test-hosts: $(VENV)/installed-dev $(HOSTS_FOLDER)/installed
	.ci/system-packages
	$(BIN)/pytest tests/hosts --numprocesses=2 --dist=loadgroup

test-gpu: $(VENV)/installed-dev
	$(BIN)/pytest -m gpu

# With a kit from `make gpu-kit`, this needs no network. DEVICE=cpu rehearses it.
test-gpu-host: $(if $(KIT),,$(VENV)/installed)
ifeq ($(KIT),)
	$(BIN)/python -m tests.cuda.check_host $(GPU_PYTHON) --device $(DEVICE)
else
	rm -rf dist/gpu-kit && mkdir -p dist && tar -xzf $(KIT) -C dist
	dist/gpu-kit/check $(GPU_PYTHON) --device $(DEVICE)
endif

gpu-kit: $(VENV)/installed
	$(BIN)/python -m tests.cuda.make_kit dist/gpu-kit.tar.gz

lint: docs .tools/bin/actionlint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m harness lock --check
	.tools/bin/actionlint .github/workflows/*.yml examples/github-workflow.yml
	$(BIN)/zizmor --offline --strict-collection action.yml .github/workflows examples/github-workflow.yml

benchmark: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.speed

accuracy: $(VENV)/installed
	$(BIN)/python -m benchmarks.accuracy $(CASES)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "The harness needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/installed

$(HOSTS_FOLDER)/installed: .ci/hosts-install
	.ci/hosts-install $(HOSTS_FOLDER)
	touch $@

.tools/bin/actionlint: | $(VENV)/installed-dev
	$(BIN)/python .ci/install_actionlint.py .tools
