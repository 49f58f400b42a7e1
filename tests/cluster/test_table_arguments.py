"""The table, name and template arguments of the filter table functions."""

import pytest

from tests.support.harness import Session

ARGUMENTS_BY_TYPE = {"anycompatible": "1", "anycompatiblearray": "ARRAY[1]", "timestamp with time zone": "now()"}


def list_table_calls(db: Session, table: str, **overrides: str) -> list[str]:
    """Returns a call of each function that takes a filter table and every type in `overrides`."""
    arguments = ARGUMENTS_BY_TYPE | {"regclass": table} | overrides
    signatures = db.fetch_all("""SELECT proname, proargtypes::oid[]::regtype[]::text[] FROM pg_proc
                                 WHERE proname ^@ 'bloom_table_' AND proargtypes[0] = 'regclass'::regtype""")
    calls = [
        f"SELECT {name}({', '.join(arguments.get(type_name, '100') for type_name in types)})"
        for name, types in signatures
        if set(overrides) <= set(types)
    ]
    assert calls
    return calls


def test_null_table_is_an_error(db: Session) -> None:
    for call in list_table_calls(db, "to_regclass('misspelt')") + list_table_calls(
        db, "NULL", anycompatible="NULL::int"
    ):
        assert db.expect_error(call)["message_primary"] == "tbl must not be NULL", call


def test_null_key_or_time_returns_null(db: Session) -> None:
    db.execute("SELECT bloom_table_create('t', ttl_filter_new('1 hour'), 100)")
    for type_name, null in zip(ARGUMENTS_BY_TYPE, ["NULL::int", "NULL::int[]", "NULL"], strict=True):
        for call in list_table_calls(db, "'t'", **{type_name: null}):
            assert db.fetch_scalar(call) is None, call


@pytest.mark.parametrize("name", ["a" * 64, f'"{"é" * 32}"', f"public.{'a' * 64}", f"{'a' * 64}.t"])
def test_rejects_name_that_would_be_truncated(db: Session, name: str) -> None:
    error = db.expect_error(f"SELECT bloom_table_create('{name}', bloom_standard(100), if_not_exists => true)")
    assert "longer than 63 bytes" in error["message_primary"]


@pytest.mark.parametrize("name", ["a" * 63, f' public . "{"a" * 61}""." '])
def test_accepts_name_of_maximum_length(db: Session, name: str) -> None:
    assert db.fetch_scalar(f"SELECT bloom_table_insert(bloom_table_create('{name}', bloom_standard(100)), 1)")


def test_sized_template_can_exceed_value_limit(db: Session) -> None:
    db.execute("SELECT bloom_table_create('t', bloom_sized(2 ^ 32, 3))")
    assert db.fetch_all("SELECT bloom_table_insert('t', 1), bloom_table_insert('t', 1)") == [(True, False)]
    assert "too large" in db.expect_error("SELECT bloom_insert(bloom_sized(2 ^ 32, 3), 1)")["message_primary"]
    assert "too large" in db.expect_error("SELECT bloom_sized(2 ^ 40, 3)")["message_primary"]
