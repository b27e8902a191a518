PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LINKS := $(addprefix build/links/ortfuzz/,corpus fuzz generators oracles)

# The tests start hundreds of interpreters, and without bytecode each one compiles the whole package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: fuzz test lint clean

# A one-minute campaign on the newest release. It lists the catalogued bugs that it meets.
# Exit status 1 means that it found new ones too, which is its job.
fuzz: $(VENV)/.installed
	$(BIN)/ortfuzz run --time 60 --out build/crashers || [ $$? -eq 1 ]

test: $(VENV)/.dev
	$(BIN)/pytest -n auto --dist loadgroup

lint: $(VENV)/.dev $(LINKS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# mypy cannot follow the package-dir map in pyproject.toml, so it reads the folders through links.
build/links/ortfuzz/%:
	mkdir -p $(@D)
	ln -s ../../../$* $@
