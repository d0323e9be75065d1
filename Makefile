PYTHON ?= python3
BIN := .venv/bin
# llama.cpp is built for one processor, so a clone that has moved to another is set up again.
READY := .venv/.ready-$(firstword $(shell grep -m1 -E '^(flags|Features)' /proc/cpuinfo | cksum))
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode
TOOLS := .tools/bin
export UV_SYSTEM_CERTS := 1

.PHONY: setup run test test-apps test-firefox test-install test-nodes deb test-package test-arm64 soak fuzz lint format bench bench-command bench-replay bench-voice docs lock

setup: $(READY)

$(READY): pyproject.toml requirements.txt scripts/llama_cpp_build.py scripts/llama_cpp.cmake
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rockling needs Python 3.11 or later: make PYTHON=python3.11")'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing Rockling and its pinned dependencies into .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check $$(grep '^uv==' requirements.txt)
	@grep -v '^llama-cpp-python==' requirements.txt | $(INSTALL) --requirements -
	@wheel=$$($(BIN)/python scripts/llama_cpp_build.py) && \
		$(INSTALL) --requirements requirements.txt "$$wheel" --editable .
	@rm -f .venv/.ready*
	@touch $@

run: setup
	@exec $(BIN)/python scripts/first_run.py

# Hundreds of daemons start, and under PYTHONDONTWRITEBYTECODE each would compile its modules.
# Tests often wait, so three at a time keep two cores busy.
test: setup
	@$(BIN)/python -m compileall -q appliance
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

test-apps: setup
	$(BIN)/pytest -m apps $(ARGS)

# Later releases of Playwright send a command that Firefox does not know yet, as of 157.
test-firefox: setup
	@$(INSTALL) --target .venv/firefox playwright==1.63.0
	PYTHONPATH=.venv/firefox $(BIN)/pytest -m firefox tests/panel $(ARGS)

test-install: setup
	$(BIN)/pytest -m install $(ARGS)

test-package: setup
	$(MAKE) deb ARCH=
	$(BIN)/pytest -m package $(ARGS)

test-arm64: setup
	$(MAKE) deb ARCH=arm64
	$(BIN)/pytest -m arm64 $(ARGS)

soak: setup
	$(BIN)/python -m tests.soak $(ARGS)

fuzz: setup
	unshare --map-root-user --net $(BIN)/python -m tests.fuzz $(ARGS)

# Not in .venv, which takes a second build of llama.cpp and a newer Python than Ubuntu 22.04 has.
deb:
	@test -x $(TOOLS)/pip || $(PYTHON) -m venv .tools
	@$(TOOLS)/pip install --quiet --disable-pip-version-check --constraint requirements.txt py-rattler uv
	@$(TOOLS)/python -m scripts.deb $(ARCH)

test-nodes: setup
	$(BIN)/pytest -m nodes $(ARGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: setup
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

bench: setup
	$(BIN)/python -m bench $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m bench.voice)

bench-voice: setup
	$(BIN)/python -m bench.voice $(ARGS)

bench-command: setup
	$(BIN)/python -m bench.command measure $(ARGS)

bench-replay: setup
	$(BIN)/python -m bench.command replay $(ARGS)

docs: setup
	$(BIN)/python -m scripts.reference

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml --output-file requirements.txt $(ARGS)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --no-deps \
		--group speech --generate-hashes --output-file appliance/engines/speech/requirements.txt $(ARGS)
