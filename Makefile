# `make && make install` builds for PG_CONFIG. The other targets install missing tools, and run in a temporary copy of
# that PostgreSQL installation. PG=18 installs and uses that version instead.

postgres = $(or $(shell scripts/install-postgres $(1) $(2)),$(error PostgreSQL $(1) is not available))
ifeq ($(origin PG),command line)
override PG_CONFIG := $(call postgres,$(PG))
# The scripts run make recursively with a different PG_CONFIG.
MAKEOVERRIDES :=
endif
PG_CONFIG ?= pg_config
export PG_CONFIG

# Expanded lazily, because a fresh machine has no pg_config until scripts/setup has run.
PG_MAJOR = $(shell PG_CONFIG=$(PG_CONFIG) scripts/get-pg-major 2>/dev/null)
BUILD = target/pg$(PG_MAJOR)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# src/lib.rs lists the SQL files for cargo-pgrx, and is the only definition of their order.
SQL := $(shell grep -o 'sql/[a-z_]*\.sql' src/lib.rs)
# cargo-pgrx also installs the update scripts in sql/.
UPDATES := $(wildcard sql/pg_sketch--*--*.sql companion/pg_sketch_hll--*--*.sql)
COMPANIONS := pg_sketch_hll pg_sketch_hll_compat pg_sketch_hll_bridge
SOURCES := Cargo.toml Cargo.lock core/Cargo.toml $(shell find src core/src -name '*.rs')
LIBRARY = $(BUILD)/release/libpg_sketch.$(if $(filter Darwin,$(shell uname)),dylib,so)
LIBRARY_DIR = $(DESTDIR)$(shell $(PG_CONFIG) --pkglibdir)
EXTENSION_DIR = $(DESTDIR)$(shell $(PG_CONFIG) --sharedir)/extension
PYTHON := target/venv/bin/python

.PHONY: all install uninstall package clean demo psql bench bench-citus charts lint fuzz
.PHONY: test test-core test-pgrx test-sql test-cluster test-citus test-timescaledb test-asserts test-install test-update test-upgrade test-soak
.NOTPARALLEL:

all: $(LIBRARY)

# A file target, so that `sudo make install` after `make` needs no cargo.
$(LIBRARY): $(SOURCES)
	@scripts/setup --check build
	scripts/cargo build --release --locked
	@touch $@

install: $(LIBRARY)
	install -d "$(LIBRARY_DIR)" "$(EXTENSION_DIR)"
	install -m 755 $(LIBRARY) "$(LIBRARY_DIR)/pg_sketch.so"
	sed 's/@CARGO_VERSION@/$(VERSION)/' pg_sketch.control | install -m 644 /dev/stdin "$(EXTENSION_DIR)/pg_sketch.control"
	cat $(SQL) | install -m 644 /dev/stdin "$(EXTENSION_DIR)/pg_sketch--$(VERSION).sql"
	install -m 644 $(UPDATES) "$(EXTENSION_DIR)"
	for name in $(COMPANIONS); do \
		sed 's/@CARGO_VERSION@/$(VERSION)/' companion/$$name.control | install -m 644 /dev/stdin "$(EXTENSION_DIR)/$$name.control" || exit; \
	done
	cat $(sort $(wildcard companion/compat_*.sql)) | install -m 644 /dev/stdin "$(EXTENSION_DIR)/pg_sketch_hll_compat--$(VERSION).sql"
	cat $(sort $(wildcard companion/bridge_*.sql)) | install -m 644 /dev/stdin "$(EXTENSION_DIR)/pg_sketch_hll_bridge--$(VERSION).sql"
	cat companion/names.sql companion/citus.sql | install -m 644 /dev/stdin "$(EXTENSION_DIR)/pg_sketch_hll--$(VERSION).sql"

uninstall:
	rm -f "$(LIBRARY_DIR)/pg_sketch.so" "$(EXTENSION_DIR)/pg_sketch.control" "$(EXTENSION_DIR)"/pg_sketch--*.sql
	for name in $(COMPANIONS); do rm -f "$(EXTENSION_DIR)/$$name.control" "$(EXTENSION_DIR)/$$name"--*.sql; done

package:
	@scripts/setup build
	@scripts/build-package $(VERSION)

clean:
	rm -rf target

demo:
	@scripts/setup build demo
	@scripts/sandbox psql -X -q -v ON_ERROR_STOP=1 -f scripts/demo.sql

psql:
	@scripts/setup build
	@scripts/sandbox psql

bench:
	@scripts/setup build python hll
	@scripts/sandbox $(PYTHON) -m bench $(ONLY)

bench-citus:
	@scripts/setup citus build python hll
	@scripts/sandbox $(PYTHON) -m bench citus

charts:
	@scripts/setup python
	$(PYTHON) -m bench.charts

test: test-core test-pgrx test-sql test-cluster

test-core:
	@scripts/setup build
	cargo test --locked -p pg_sketch_core

# The library with the tests has its own directory, so that `make install` never finds it.
test-pgrx:
	@scripts/setup build python
	scripts/cargo build --release --locked --features pg_test --target-dir $(BUILD)/pg_test
	TEST_LIBRARY=$(BUILD)/pg_test/release/$(notdir $(LIBRARY)) scripts/sandbox $(PYTHON) -m pytest tests/pgrx

test-sql:
	@scripts/setup build
	scripts/sandbox scripts/test-sql $(ONLY)

test-cluster:
	@scripts/setup build python node hll redis
	scripts/sandbox $(PYTHON) -m pytest $(ONLY)

test-citus:
	@scripts/setup citus build python
	scripts/sandbox $(PYTHON) -m pytest tests/citus $(ONLY)

test-timescaledb:
	@scripts/setup timescaledb build python
	scripts/sandbox $(PYTHON) -m pytest tests/timescaledb $(ONLY)

# --enable-cassert changes no struct layout that the library uses, so the server loads the regular build. Build that
# first, or the sandbox would build the library from the other server's headers.
test-asserts:
	@scripts/setup build python node
	$(MAKE) all
	asserts=$$(scripts/build-postgres-with-asserts) && export PG_CONFIG=$$asserts && \
		scripts/sandbox scripts/test-sql && scripts/sandbox $(PYTHON) -m pytest $(ONLY)

test-install: package
	@scripts/setup python
	scripts/sandbox $(PYTHON) -m pytest tests/install

# Tests ALTER EXTENSION UPDATE from each release, and restores each release's dump.
test-update:
	@scripts/setup build python
	scripts/build-old-release 0.2.0
	scripts/sandbox $(PYTHON) -m pytest tests/upgrade/test_update.py

# pg_upgrade from version FROM.
FROM ?= 15
test-upgrade:
	@scripts/setup build python
	OLD_PG_CONFIG=$(call postgres,$(FROM),$(PG_CONFIG)) scripts/sandbox $(PYTHON) -m pytest tests/upgrade/test_pg_upgrade.py

test-soak:
	@scripts/setup build python
	CALLS=10000000 scripts/sandbox $(PYTHON) -m pytest tests/cluster/test_resources.py -k memory_is_flat

FUZZ_SECONDS ?= 300
fuzz:
	@scripts/setup fuzz
	mkdir -p target/fuzz/corpus
	FUZZ_CORPUS=$(CURDIR)/target/fuzz/corpus cargo test --locked -p pg_sketch_core corruption::
	cargo fuzz run --fuzz-dir core/fuzz --target-dir target/fuzz --sanitizer none --debug-assertions decoders \
		target/fuzz/corpus -- -max_total_time=$(FUZZ_SECONDS) -max_len=4096

lint:
	@scripts/setup build python node lint
	cargo fmt --all --check
	$(PYTHON) scripts/check_imports.py
	scripts/cargo clippy --release --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run $(filter-out %.py %.sql,$(wildcard scripts/*))
	npm run --silent lint
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
