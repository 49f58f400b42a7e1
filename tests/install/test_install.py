"""`make test-install`: each installation method produces a working extension."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.harness import ROOT, Cluster, copy_installation, get_sandbox_directory, run_command

METADATA = json.loads((ROOT / "META.json").read_text())
VERSION = METADATA["version"]


@pytest.fixture
def install_root(request: pytest.FixtureRequest) -> Path:
    return get_sandbox_directory() / str(request.node.name)


def copy_clean_installation(install_root: Path) -> Path:
    pg_config = copy_installation(os.environ["ORIGINAL_PG_CONFIG"], install_root)
    if not pg_config.is_relative_to(install_root):
        pytest.skip("this PostgreSQL does not run from a copy")
    assert not list(install_root.rglob("pg_sketch.control"))
    return pg_config


def find_package(suffix: str) -> Path:
    major = run_command(ROOT / "scripts/get-pg-major").strip()
    (path,) = (ROOT / "target/package").glob(f"postgresql-{major}-pg-sketch?{VERSION}*{suffix}")
    return path


def assert_extension_works(pg_config: Path) -> None:
    with Cluster.create(bindir=pg_config.parent).start() as cluster:
        db = cluster.create_database()
        assert db.fetch_scalar("SELECT extversion FROM pg_extension WHERE extname = 'pg_sketch'") == VERSION
        assert db.fetch_scalar("SELECT hll_estimate(hll_agg(i % 200)) FROM generate_series(1, 10000) i") == 200
        assert db.fetch_scalar(
            "SELECT path FROM pg_extension_update_paths('pg_sketch') WHERE source = '0.1.0' AND target = %s", VERSION
        )
        db.execute("CREATE EXTENSION pg_sketch_hll; SET search_path = public, sketch_hll")
        assert db.fetch_scalar("SELECT #hll_union_agg(hll_insert(NULL, i)) FROM generate_series(1, 100) i") == 100
        db.execute("CREATE EXTENSION pg_sketch_hll_compat")
        assert db.fetch_scalar("SELECT #hll_add_agg(hll_hash_any(i)) FROM generate_series(1, 100) i") == 100
        # The bridge requires postgresql-hll, which is optional, so check only that the server finds its script.
        bridge_versions = "SELECT version FROM pg_available_extension_versions WHERE name = 'pg_sketch_hll_bridge'"
        assert (VERSION,) in db.fetch_all(bridge_versions)


def test_tarball_installs_working_extension(install_root: Path) -> None:
    pg_config = copy_clean_installation(install_root)
    run_command("tar", "-xzf", find_package(".tar.gz"), "-C", install_root)
    assert_extension_works(pg_config)


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="no dpkg")
def test_deb_package_installs_working_extension(install_root: Path) -> None:
    pg_config = copy_clean_installation(install_root)
    run_command("dpkg-deb", "--extract", find_package(".deb"), install_root)
    assert_extension_works(pg_config)


def test_uninstall_removes_every_file(install_root: Path) -> None:
    pg_config = copy_clean_installation(install_root)
    before = set(install_root.rglob("*"))
    run_command("make", "-C", ROOT, "install", f"PG_CONFIG={pg_config}")
    installed_extensions = {path.stem for path in set(install_root.rglob("*.control")) - before}
    assert installed_extensions == set(METADATA["provides"])
    run_command("make", "-C", ROOT, "uninstall", f"PG_CONFIG={pg_config}")
    assert set(install_root.rglob("*")) == before


def test_concurrent_build_does_not_change_cargo_pgrx_install_directory(install_root: Path) -> None:
    """A mock cargo runs a build for another PostgreSQL, and then queries pg_config as cargo-pgrx does."""
    pg_config, cargo = copy_clean_installation(install_root), install_root / "cargo"
    cargo.write_text("""#!/bin/sh
        [ "$1" = pgrx ] || exit 0
        PG_CONFIG=$ORIGINAL_PG_CONFIG scripts/cargo build
        "$PGRX_PG_CONFIG_PATH" --pkglibdir
    """)
    cargo.chmod(0o755)
    environment = {**os.environ, "PG_CONFIG": str(pg_config), "PATH": f"{install_root}:{os.environ['PATH']}"}
    assert run_command(ROOT / "scripts/cargo", "pgrx", "test", env=environment) == run_command(pg_config, "--pkglibdir")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_installation_works_after_source_clone_is_deleted(install_root: Path) -> None:
    pg_config, clone = copy_clean_installation(install_root), install_root / "clone"
    run_command("git", "clone", "-q", ROOT.as_uri(), clone)
    # The clone compiles its own sources, but reuses the compiled dependencies, which take minutes to build.
    environment = {**os.environ, "CARGO_BUILD_BUILD_DIR": str(ROOT / "target/build")}
    run_command("make", "-C", clone, f"PG_CONFIG={pg_config}", env=environment)
    run_command("make", "-C", clone, "install", f"PG_CONFIG={pg_config}")
    shutil.rmtree(clone)
    assert_extension_works(pg_config)
