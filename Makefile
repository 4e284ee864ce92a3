PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint clean

demo: $(VENV)/ready
	$(BIN)/python -m models build
	$(BIN)/prepfold convert build/segmenter.onnx -o build/segmenter.npu.onnx \
		--recipe passes/imagenet-rgb-camera.toml --target no-resize

test: $(VENV)/ready
	$(BIN)/pytest -q -n 2 -m "not slow"

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf build $(VENV)

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[c,test,lint]'
	touch $@
