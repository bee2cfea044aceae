PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
INSTALL := "$(BIN)/python" -m pip install --quiet --no-compile --constraint constraints.txt

# Numba caches a notebook's kernels by cell, and misses a change in a function that they call.
FRESH_CACHES := scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	export IPYTHONDIR="$$scratch/ipython" MPLBACKEND=agg

.PHONY: demo test test-slow test-gpu check-gpu kernels lint export docs figures bench

demo: $(VENV)/.dev
	"$(BIN)/kgenb" study --data_dir kinship --model DistMult --num_neg 10 --max_epochs 50 --out runs/demo
	cp runs/demo/stability.png figures/demo.png

# Two test processes with a thread pool each would spend their time waiting for one another.
test: export OMP_NUM_THREADS = 1
test: export PYTHONDONTWRITEBYTECODE =
test: $(VENV)/.dev
	$(MAKE) --no-print-directory --jobs 2 lint kernels
	$(FRESH_CACHES) && XDG_CACHE_HOME="$$scratch" TRITON_INTERPRET=1 CUDA_VISIBLE_DEVICES= \
	nbdev_test --n_workers 2 --skip_file_re '^[_.]|own_model|disease_genes' && pytest -n 2

# Compiled once here, so that two test processes do not both compile them.
kernels: $(VENV)/.dev
	$(FRESH_CACHES) && kgenb train --data_dir nations --max_epochs 1 --members 1 --no-progress --out "$$scratch/run" > /dev/null

test-slow: $(VENV)/.bench
	$(FRESH_CACHES) && nbdev_test --path nbs/tutorials --flags slow && pytest -m slow

test-gpu: $(VENV)/.dev
	$(FRESH_CACHES) && pytest -m gpu -n 8

# The tests and timings of cuda_graphs. The timings run even if a test fails.
check-gpu: $(VENV)/.dev
	$(FRESH_CACHES) && pytest -n 8 tests/test_gpu.py; status=$$? && \
	python -m benchmarks $(if $(DATA),--data "$(DATA)") gpu_steps gpu_study gpu_recipe && exit $$status

lint: $(VENV)/.dev
	"$(BIN)/python" tests/check_export.py
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" kgenb
	"$(BIN)/lint-imports"

export: $(VENV)/.dev
	ruff format nbs && nbdev_clean && nbdev_export
	"$(BIN)/python" scripts/settings_page.py > docs/settings.md
	"$(BIN)/python" scripts/api_page.py > docs/api.md

docs: $(VENV)/.dev
	"$(BIN)/python" scripts/site_sources.py && quarto render _proc
	rm -rf _docs && mv _proc/_docs _docs

figures: $(VENV)/.dev
	papermill nbs/run/figures.ipynb /dev/null --no-progress-bar

bench: $(VENV)/.bench
	"$(BIN)/python" -m benchmarks $(if $(DATA),--data "$(DATA)") $(ONLY)

$(VENV)/.dev: settings.ini setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[dev]'
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --editable '.[dev,bench]'
	touch $@
