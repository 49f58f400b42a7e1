"""pg_sketch_hll_bridge must not call an overload that another role created in an extension's schema."""

import psycopg
import pytest

from tests.support.harness import Session

FAILING_BODY = "LANGUAGE plpgsql AS $$ BEGIN RAISE 'the overload was called'; END $$"
INSTALL = "CREATE EXTENSION pg_sketch_hll_bridge CASCADE; CREATE TABLE daily (users hll)"
CONVERT = "SELECT sketch_hll.hll_convert_column('daily', 'users')"


def test_installation_ignores_overload_of_hll_insert(hll_db: Session) -> None:
    hll_db.execute(f"CREATE FUNCTION public.hll_insert(sketch, hll_hashval) RETURNS sketch {FAILING_BODY}")
    hll_db.execute(f"{INSTALL}; SET search_path = public, sketch_hll")
    assert hll_db.fetch_all("SELECT #(hll_hash_integer(1) || hll_new(11, 'other') || hll_hash_integer(2))") == [(2,)]


@pytest.mark.parametrize(
    "definition",
    [
        f"FUNCTION cardinality(regclass[]) RETURNS integer {FAILING_BODY}",
        f"FUNCTION hll_cardinality(sketch) RETURNS integer {FAILING_BODY}",
        "OPERATOR || (LEFTARG = name, RIGHTARG = text, FUNCTION = nameeqtext)",
    ],
)
def test_conversion_rejects_overload_of_another_role(hll_db: Session, definition: str) -> None:
    hll_db.execute(f"{INSTALL}; GRANT CREATE ON SCHEMA public TO pg_monitor")
    hll_db.execute(f"SET ROLE pg_monitor; CREATE {definition}; RESET ROLE")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="objects of other roles"):
        hll_db.execute(CONVERT)


def test_conversion_accepts_unrelated_function_of_another_role(hll_db: Session) -> None:
    hll_db.execute(f"{INSTALL}; GRANT CREATE ON SCHEMA public TO pg_monitor")
    hll_db.execute(f"SET ROLE pg_monitor; CREATE FUNCTION round(float8, integer) RETURNS float8 {FAILING_BODY}")
    hll_db.execute("RESET ROLE")
    assert hll_db.fetch_all(CONVERT) == [("sketch(11)",)]


@pytest.mark.parametrize(
    "definition",
    ["DOMAIN sketch AS sketches.sketch", f"FUNCTION hll_new(integer, text) RETURNS sketches.sketch {FAILING_BODY}"],
)
def test_installation_rejects_object_that_hides_pg_sketch(hll_db: Session, definition: str) -> None:
    hll_db.execute("DROP EXTENSION pg_sketch CASCADE; CREATE SCHEMA sketches")
    hll_db.execute("CREATE EXTENSION pg_sketch SCHEMA sketches")
    with hll_db.connection.transaction(force_rollback=True):
        hll_db.execute(INSTALL)
    hll_db.execute(f"CREATE {definition}")
    with pytest.raises(psycopg.errors.DuplicateObject, match="hide objects of pg_sketch"):
        hll_db.execute(INSTALL)
