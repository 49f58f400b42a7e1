"""A nondeterministic collation treats different byte strings as equal, so keys with one are rejected."""

import psycopg
import pytest

from tests.support.collations import create_case_insensitive_collation, has_icu
from tests.support.harness import Session


@pytest.mark.parametrize("call", ["hll_agg(name)", "hll_agg(ARRAY[name])", "bloom_scalable() @> name"])
def test_nondeterministic_collation_is_rejected(db: Session, call: str) -> None:
    if not has_icu(db):
        pytest.skip("this PostgreSQL has no ICU")
    create_case_insensitive_collation(db)
    db.execute("CREATE TABLE t AS SELECT 'a' COLLATE case_insensitive AS name")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match='nondeterministic collation "case_insensitive"'):
        db.execute(f"SELECT {call} FROM t")
