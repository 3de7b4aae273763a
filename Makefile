# Each target creates the virtual environment if needed, and builds the kernels if they changed.
# Only `compare` needs R. With rpy2 installed (EXTRAS=test,r), `test` also runs the tests against R.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := $(shell find pyfh -name '*.pyx' -o -name '*.pxd')
BUILD_INPUTS := setup.py pyproject.toml $(KERNELS) $(shell find pyfh -name '*.h')
COMPARE_EXTRAS := r,bench
# The stamp of an install with the given extras, or with EXTRAS if that is set.
installed = $(VENV)/.installed-$(or $(EXTRAS),$(1))

.PHONY: demo test lint compare need-r

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(call installed,test)
	$(BIN)/python -m pytest $(ARGS)

# cython-lint looks for pycodestyle on the PATH.
lint: $(call installed,lint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/cython-lint $(KERNELS)
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		$(subst /,.,$(basename $(filter %.pyx,$(KERNELS))))
	$(BIN)/lint-imports

compare: need-r $(call installed,$(COMPARE_EXTRAS))
	$(BIN)/python -m r_compare parity $(ARGS)
	$(BIN)/python -m r_compare bench $(ARGS)
	$(BIN)/python -m r_compare report

need-r:
	@$(PYTHON) -m r_compare.requirements

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.installed
