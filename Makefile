PYTHON ?= python$(shell cat .python-version)
DEV := .venv/bin
PEERS := .venv-peers/bin
# The peers' environment has this checkout on its path, not installed.
WITH_S3 := PYTHONPATH=$(CURDIR) PATH=$(CURDIR)/.tools/bin:$$PATH

.PHONY: demo test lint docs fuzz test-install test-oldest test-newest test-clouds test-peers bench bench-quick

demo: .venv/ready
	$(DEV)/python docs/examples/demo.py

test: .venv/ready
	$(DEV)/python -m pytest -q -n 2 --dist loadfile

lint: .venv/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports --no-cache

docs: .venv/ready
	$(DEV)/mkdocs build --quiet --strict

# Ten minutes for each parser. atheris builds on few platforms, so it is not among the pinned versions.
fuzz: .venv/ready
	$(DEV)/pip install -q atheris==3.1.0
	for target in index shard value; do $(DEV)/python -m tests.fuzz $$target $(ARGS) || exit 1; done

test-install: .venv/ready
	$(DEV)/python -m pytest -q tests/install

# The suite with the lowest versions that pyproject.toml allows, and with the highest.
test-oldest: BOUNDS = s/>=/==/
test-newest: BOUNDS = s/>=.*//
test-oldest test-newest: test-%: .venv/ready
	$(DEV)/uv venv -q --clear --python $(DEV)/python .venv-$*
	sed -n '/^dependencies/,/^all =/p' pyproject.toml | grep -oE '[a-z0-9_]+(\[[a-z]+\])?>=[0-9.]+' \
		| sed '$(BOUNDS)' > .venv-$*/bounds.txt
	$(DEV)/uv pip install -q --compile-bytecode --python .venv-$* -r .venv-$*/bounds.txt -r requirements/tools.txt -e .
	.venv-$*/bin/python -m pytest -q -n 2 --dist loadfile $(ARGS)

test-clouds: .venv/ready .tools/azurite
	$(DEV)/python -m pytest -q tests/clouds

test-peers: .venv-peers/ready .tools/bin/weed
	$(WITH_S3) $(PEERS)/python -m pytest -q tests/peers

bench: .venv-peers/ready .tools/bin/weed
	$(PEERS)/python -m compileall -q mdsformat
	$(PEERS)/python -m benchmarks $(ARGS)
	$(PEERS)/python -m benchmarks --samples 1000 --rounds 5 --task write --task iterate --task loader
	$(PEERS)/python -m benchmarks --memory --codec raw --seconds 8 --workload "8 KB tokens"
	$(PEERS)/python -m benchmarks.costs
	$(PEERS)/python -m benchmarks.startup
	$(WITH_S3) $(PEERS)/python -m benchmarks.convert
	$(WITH_S3) $(PEERS)/python -m benchmarks.remote

bench-quick: .venv-peers/ready
	$(PEERS)/python -m benchmarks --codec raw --samples 20000 --megabytes 80 --rounds 1

# Makes an environment of exactly the pins in the first prerequisite. uv shares torch's gigabytes between environments.
define install
	$(PYTHON) -m venv --clear $(1)
	$(1)/bin/pip install -q uv==0.14.1
	$(1)/bin/uv pip install -q --compile-bytecode --python $(1) --no-deps -r $<
endef

.venv/ready: requirements/dev.txt pyproject.toml .python-version
	$(call install,.venv)
	$(DEV)/uv pip install -q --python .venv --no-deps -e .
	touch $@

.venv-peers/ready: requirements/peers.txt .python-version
	$(call install,.venv-peers)
	touch $@

# A real S3 server, which the benchmark and the peer tests start on loopback.
.tools/bin/weed:
	micromamba create -q -y -p $(CURDIR)/.tools -c conda-forge seaweedfs

.tools/azurite:
	npm install --silent --no-audit --no-fund --prefix $@ azurite@3.38.0
