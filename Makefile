PYTHON ?= python3
POETRY := .poetry/bin/poetry
INSTALLED := .venv/.installed
# The workers already fill the cores, and idle BLAS threads would spin on them.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 .venv/bin/pytest -n 3 --dist worksteal
# Without cached bytecode, importing TensorFlow takes three times as long.
unexport PYTHONDONTWRITEBYTECODE
# Poetry would install into an active environment in place of .venv.
unexport VIRTUAL_ENV CONDA_PREFIX

.PHONY: run install test test-slow lint flwr

run: install
	.venv/bin/experiment $(ARGS)

install: $(INSTALLED)

test: install
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: install
	$(PYTEST) -m slow $(ARGS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

flwr: install
	.venv/bin/python -m experiments.flower $(ARGS)

$(POETRY):
	$(PYTHON) -m venv .poetry
	.poetry/bin/pip install --quiet poetry==2.5.3

$(INSTALLED): pyproject.toml poetry.lock | $(POETRY)
	$(POETRY) install --no-interaction --compile
	touch $@
