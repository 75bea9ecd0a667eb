# The system's Python comes first. It is built with profile-guided optimisation, and one from pyenv is not.
PYTHON ?= $(shell for p in "$$(/usr/bin/python3 -c 'import ensurepip' 2>/dev/null && echo /usr/bin/python3)" \
	python3 python3.15 python3.14 python3.13 python3.12 python3.11; do \
	"$$p" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-cluster test-engines test-install test-integrations test-model bench fuzz lint pins schemas

demo: .venv/.run  ## A scripted agent in a real sandbox
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && ! command -v bwrap >/dev/null \
		&& ! docker info >/dev/null 2>&1; then \
		echo "No Docker daemon answers: installing bubblewrap with apt-get." >&2; \
		apt-get update -qq; apt-get install -y -qq bubblewrap python3; fi
	@$(BIN)/mur demo

test: .venv/.dev  ## Every test but those of the other test- targets. Pass pytest's arguments in ARGS.
	@$(BIN)/python -m tests.prepare
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-cluster: .venv/.integrations  ## The Kubernetes engine, the chart and its replicas, on a real cluster. Needs root, Docker and micromamba.
	@$(BIN)/python -m tests.prepare
	@set -e; exports=$$(tests/cluster/cluster up); eval "$$exports"; tests/cluster/images; \
		$(BIN)/pytest -n 2 --dist loadfile -m cluster $(ARGS)

test-engines: .venv/.dev  ## The contract on Docker 26, Podman and gVisor, or on ENGINES. Needs root, Debian and micromamba.
	@$(BIN)/python -m tests.prepare
	@failed=; for engine in $(or $(ENGINES),docker26 podman gvisor); do echo "== $$engine"; \
		tests/daemons/run $$engine $(BIN)/pytest -n 2 --dist worksteal -m daemon tests/contract tests/engines $(ARGS) \
		|| failed="$$failed $$engine"; done; test -z "$$failed" || { echo "Failed on:$$failed" >&2; exit 1; }

test-install: .venv/.dev  ## A built wheel and a git URL, each in a clean environment. Needs Docker.
	@$(BIN)/python -m tests.prepare
	$(BIN)/pytest -n 2 -m install tests/install $(ARGS)

test-integrations: .venv/.integrations .venv/.harbor  ## Other frameworks' own suites and commands, and the real agents, in our sandbox.
	@$(BIN)/python -m tests.prepare --agents
	$(BIN)/pytest -n 4 --dist worksteal -m integration tests/integrations tests/install $(ARGS)

test-model: .venv/.dev  ## Two real, small models through both wire formats. One calls a tool. Needs micromamba.
	@$(BIN)/python -m tests.prepare
	$(BIN)/pytest -m model $(ARGS)

bench: .venv/.dev  ## The figures of docs/internals/performance.md. ARGS may name rows, or be --write. Needs Linux and Docker.
	@$(BIN)/python -m tests.prepare
	@$(BIN)/python -m tests.benchmarks.overhead $(ARGS)

fuzz: .venv/.dev  ## The property tests, with new random inputs: EXAMPLES of them for each property.
	FUZZ_EXAMPLES=$(or $(EXAMPLES),1000) $(BIN)/pytest -m hypothesis --timeout 0 $(ARGS)

lint: .venv/.integrations
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

pins:  ## Rewrite constraints.txt after a change of dependencies. Needs uv.
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml -o constraints.txt

schemas: .venv/.run  ## Rewrite docs/schemas after a change to the keys of the manifest or the rig, or to the sandbox API.
	$(BIN)/mur schema manifest >docs/schemas/manifest.json
	$(BIN)/mur schema rig >docs/schemas/rig.json
	$(BIN)/python -m murmur.serve.sandboxes.app >docs/schemas/sandboxes.openapi.json

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "mur needs Python 3.11 or later: install it, or set PYTHON." >&2; exit 1; }
	@$(PYTHON) -m venv .venv || { echo "On Debian and Ubuntu: sudo apt-get install python3-venv" >&2; exit 1; }

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing mur into .venv" >&2
	@$(PIP) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing mur and its test tools into .venv" >&2
	@$(PIP) --editable '.[dev]'
	@touch .venv/.run $@

.venv/.integrations: .venv/.dev
	@echo "Installing the frameworks that mur plugs into" >&2
	@$(PIP) --editable '.[dev,inspect,mini-swe-agent,openai-agents]'
	@touch $@

# Harbor needs Python 3.12, so it has an environment of its own. uv finds or downloads one, if micromamba is absent.
.venv/.harbor: .venv/.dev
	@echo "Installing Harbor into .venv/harbor" >&2
	@rm -rf .venv/harbor
	@if command -v micromamba >/dev/null; \
		then micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/harbor" --channel conda-forge python=3.12; \
		else $(BIN)/uv venv --quiet --no-project --python '>=3.12' .venv/harbor; fi
	@$(BIN)/uv pip install --quiet --python .venv/harbor/bin/python --constraint constraints.txt --editable '.[harbor]'
	@touch $@
