PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
TASK ?= jp_event_dates_en
LIMIT ?= 160

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
DEVICE = $(shell $(BIN)/python -c "import torch; print('cuda' if torch.cuda.is_available() else 'cpu')")

.PHONY: demo test

demo: .venv/base-installed
	$(BIN)/lm_eval --model hf --model_args pretrained=$(MODEL) --tasks $(TASK) \
		--apply_chat_template --limit $(LIMIT) --batch_size 32 --device $(DEVICE) \
		--log_samples --output_path runs/demo
	$(BIN)/jpdates report runs/demo --out report

test: .venv/all-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

.venv/base-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/all-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[all,dev]'
	touch $@ .venv/base-installed
