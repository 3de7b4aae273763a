# Each target creates the virtual environment if needed, and builds the kernels if they changed.
# `check-r` and `compare` need R. With rpy2 installed (EXTRAS=test,r), `test` also runs the tests against R.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := $(shell find pyfh -name '*.pyx' -o -name '*.pxd')
BUILD_INPUTS := setup.py pyproject.toml $(KERNELS) $(shell find pyfh -name '*.h')
COMPARE_EXTRAS := r,bench
# The stamp of an install with the given extras, or with EXTRAS if that is set.
installed = $(VENV)/.installed-$(or $(EXTRAS),$(1))

PIP := $(BIN)/python -m pip install --disable-pip-version-check

.PHONY: demo test lint docs check-r compare need-r

demo: $(call installed,maps)
	@$(BIN)/python examples/demo.py build/demo

# A process for each core, so one BLAS thread in each. ARGS="-n 0" runs the tests in one process.
test: $(call installed,test)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

docs: $(call installed,docs)
	$(BIN)/mkdocs build --strict

# R CMD check itself fails on errors alone. With no repositories and no PDF manual, it needs neither
# the network nor LaTeX.
check-r: export RETICULATE_PYTHON := $(abspath $(BIN))/python
check-r: $(call installed,maps)
	rm -rf build/r && mkdir -p build/r && echo 'options(repos = character())' >build/r/.Rprofile
	cd build/r && R CMD build ../../r && R CMD check --no-manual pyfh_*.tar.gz
	grep -x 'Status: OK' build/r/pyfh.Rcheck/00check.log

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
	@echo "==> Making a Python environment in $(VENV)"
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "==> Fetching what pyfh needs, and compiling its samplers: about two minutes on two cores"
	@$(PIP) --editable .
	@touch $@

# Extras are installed apart from pyfh, which pip would compile again for each.
$(VENV)/.installed-%: $(VENV)/.installed
	@echo "==> Fetching the packages for: $*"
	@$(BIN)/python scripts/list_extras.py $* >$@.txt
	@$(PIP) --quiet --requirement $@.txt
	@mv $@.txt $@
