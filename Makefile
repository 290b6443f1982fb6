PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint gpu-check

install: .venv/installed

.venv/installed: setup.py pyproject.toml $(wildcard requirements/*.txt)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint requirements/tested.txt --editable '.[tests]'
	touch $@

demo: install
	$(BIN)/pdnet demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The GPU tests, then the benchmark. DATA is a scene folder to take geometry from, and GPU_PYTHON an
# environment of your own that has pdnet and a CUDA build of spconv.
GPU_PYTHON ?= $(BIN)/python
NEED_GPU := 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch sees no GPU")'

gpu-check: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/cuda-spconv)
	$(GPU_PYTHON) -c $(NEED_GPU)
	$(GPU_PYTHON) -m pytest -m gpu
	mkdir -p work_dirs
	$(GPU_PYTHON) tools/benchmark.py $(if $(DATA),--data '$(DATA)') --json work_dirs/benchmark.json

# The CPU and CUDA builds share one import folder.
.venv/cuda-spconv: .venv/installed
	$(BIN)/python -c $(NEED_GPU)
	$(BIN)/pip uninstall --yes spconv cumm spconv-cu126 cumm-cu126
	$(BIN)/pip install --requirement requirements/spconv.txt
	touch $@
