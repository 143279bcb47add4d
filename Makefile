# `make demo` and `make test` need only Python and Rust, and set up the rest in .venv.

PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
export VIRTUAL_ENV := $(VENV)
export PYO3_PYTHON := $(BIN)/python

.PHONY: demo test bench build package-check

demo: build
	$(BIN)/freerun demo

test: build $(VENV)/has-test
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo test --workspace --exclude freerun-bindings
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest freerun._core --mypy-config-file pyproject.toml
	$(BIN)/pytest

# Installs the last commit in every way that docs/installing.md offers. It compiles more than once.
package-check: $(BIN)/maturin
	$(BIN)/python .ci/package_check.py

# Installs the peers. docs/performance.md lists the benchmarks.
bench: build $(VENV)/has-bench

build: $(BIN)/maturin
	$(BIN)/maturin develop --release --quiet

$(BIN)/maturin:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "maturin>=1.9.4,<2"

$(VENV)/has-%: pyproject.toml | $(BIN)/maturin
	$(BIN)/maturin develop --release --quiet --extras $*
	touch $@
