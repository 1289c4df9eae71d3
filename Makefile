PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
CHECK_PYTHON := -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("normlab needs Python 3.11 to 3.14, \
	and this is %d.%d. Name another one: make install PYTHON=python3.12" % sys.version_info[:2])'
PYTEST := $(BIN)/python -m pytest
ON_WIKITEXT := $(patsubst experiments/%.yaml,%,$(wildcard experiments/*_wikitext.yaml))
STUDIES := $(filter-out $(ON_WIKITEXT),$(patsubst experiments/%.yaml,%,$(wildcard experiments/*.yaml)))

.DEFAULT_GOAL := help
.PHONY: help install run test test-headline test-slow test-peers test-network test-harness test-slurm check-gpu lint format bench advice reproduce forecast

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile

install: .venv/installed ## Create .venv and install the pinned versions

run: install ## Train Pre-LN, Post-LN and DeepNorm at depth 48, and write the dashboard
	$(BIN)/python train.py -m placement=pre,post,deep depth=48

test: install ## Run the tests (offline)
	$(PYTEST) --numprocesses auto --maxprocesses 4 -rs

test-headline: install ## Train the README's results again, and check that they hold
	$(PYTEST) --numprocesses auto --maxprocesses 4 -m headline

test-slow: install ## Run the tests that train for minutes
	$(PYTEST) --numprocesses auto --maxprocesses 4 -m slow

test-peers: .venv/peers ## Compare the methods with x-transformers and torchscale
	$(PYTEST) -m peers

test-network: install ## Run the tests that download from the Hugging Face Hub
	NORMLAB_TEST_NETWORK=1 $(PYTEST) -m network

test-harness: install ## Score an exported model with lm-evaluation-harness
	$(PIP) lm-eval
	$(PYTEST) -m harness

test-slurm: install ## Run sweeps on a one-node Slurm cluster; needs root, slurm-wlm and munge
	$(PYTEST) -m slurm

check-gpu: .venv/peers ## Test and time every method on a GPU; DEVICE=cpu checks only the check
	@failed=0; \
	NORMLAB_TEST_DEVICE=$(DEVICE) $(PYTEST) -m gpu -rs tests/trainer/test_device.py || failed=1; \
	$(BIN)/python scripts/bench/gpu.py --device $(DEVICE) $(if $(filter cpu,$(DEVICE)),--quick) || failed=1; \
	$(BIN)/python scripts/bench/ranks.py --device $(DEVICE) || failed=1; \
	exit $$failed

lint: install ## Run ruff on all code and mypy on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: install ## Let ruff format the code
	$(BIN)/ruff format .

bench: .venv/peers ## Measure speed and memory; needs a quiet machine
	@for name in steps optimizers to_loss resume ranks costs breakdown methods scan sweep planning folding data report logs callback hugging_face; do $(BIN)/python scripts/bench/$$name.py || exit; done

advice: install ## Score explain on planted faults, and the early call; TEXTS="a.txt b.txt c.txt" adds texts
	$(BIN)/python scripts/faults.py $(TEXTS)
	$(BIN)/python scripts/scorecard.py $(TEXTS)

reproduce: install ## Run all studies and write results/; goes on where it stopped
	@for name in $(STUDIES); do $(BIN)/python train.py experiment=$$name || exit; done
ifdef WIKITEXT
	@for name in $(ON_WIKITEXT); do $(BIN)/python train.py experiment=$$name "data.path=$(WIKITEXT)" || exit; done
else
	@echo "Left out: $(ON_WIKITEXT). Add WIKITEXT=path/to/valid.txt, WikiText-2's validation text."
endif

forecast: install ## Score `normlab forecast` on the stored searches and write results/forecast/
	$(BIN)/python scripts/forecast/score.py

.venv/installed: pyproject.toml constraints.txt
	@$(BIN)/python $(CHECK_PYTHON) 2>/dev/null && $(BIN)/python -m pip --version >/dev/null 2>&1 \
		|| { $(PYTHON) $(CHECK_PYTHON) && $(PYTHON) -m venv --clear .venv; }
ifdef TORCH_INDEX
	$(PIP) --index-url '$(TORCH_INDEX)' torch
else ifeq ($(shell uname),Linux)
	@command -v nvidia-smi >/dev/null || $(BIN)/python -m pip show --quiet torch 2>/dev/null \
		|| echo "No GPU was found, but PyTorch for Linux brings 3 GB of CUDA. The README says how to go without it."
endif
	$(PIP) --editable '.[dev]'
	touch $@

# torchscale asks for timm and an old torchvision, which it does not need here.
.venv/peers: .venv/installed
	$(PIP) --editable '.[dev,peers]'
	$(PIP) --no-deps torchscale fairscale
	touch $@
