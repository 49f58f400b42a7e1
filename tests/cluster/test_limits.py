"""Values at the limits of their size."""

import psycopg
import pytest

from tests.support.harness import Cluster, Session, get_bindir, get_sandbox_directory, run_command


def test_dump_and_restore_preserves_largest_filter(cluster: Cluster, db: Session) -> None:
    db.execute("CREATE TABLE t AS SELECT bloom_agg(i, bloom_sized(2 ^ 31, 7)) AS f FROM generate_series(1, 100000) i")
    dump, restored = get_sandbox_directory() / "largest.dump", cluster.create_database(extensions=())
    run_command(get_bindir() / "pg_dump", "-Fc", "-Z1", "-f", dump, db.get_conninfo())
    run_command(get_bindir() / "pg_restore", "--exit-on-error", "-d", restored.get_conninfo(), dump)
    summary = "SELECT md5(f::bytea), length(f::bytea) > 256 << 20 FROM t"
    assert restored.fetch_all(summary) == [(db.fetch_all(summary)[0][0], True)]
    assert restored.fetch_scalar("SELECT count(*) FROM t, generate_series(1, 200000) i WHERE f @> i") == 100000
    with pytest.raises(psycopg.errors.ProgramLimitExceeded):
        db.execute("SELECT bloom_insert(bloom_sized(2 ^ 31 + 1, 7), 1)")
    restored.execute("DROP TABLE t")
