"""count(DISTINCT y) in a fused scan equals that of the standard plan."""

import re

import pytest

from tests.support.collations import create_case_insensitive_collation
from tests.support.fused_scan import assert_fused_result_matches
from tests.support.harness import Session

COLUMNS = ["i", "few", "word", "word COLLATE case_insensitive", "long", "uid", "exact", "real", "list", "padded", "1"]


@pytest.fixture
def events_db(db: Session) -> Session:
    create_case_insensitive_collation(db)
    db.execute("""
        CREATE TABLE t AS
        SELECT i, nullif(i % 7, 6) AS g, nullif(i % 13, 0) AS few, (ARRAY['a', 'A', '', NULL])[1 + i % 4] AS word,
            repeat('x', i % 30) || i % 900 AS long, md5((i % 3001)::text)::uuid AS uid,
            round(i % 1000 / 4.0, i % 3 + 2) AS exact, (ARRAY['0', '-0', 'NaN', '1.5', NULL])[1 + i % 5]::float8 AS real,
            ARRAY[i % 2, nullif(i % 3, 0)] AS list, (ARRAY['a', 'a ', 'b'])[1 + i % 3]::bpchar AS padded
        FROM generate_series(1, 12000) i;
        ANALYZE t
    """)
    return db


@pytest.mark.parametrize("work_mem", ["64kB", "64MB"])
@pytest.mark.parametrize("grouping", ["()", "g", "long", "ROLLUP (g, word)"])
def test_distinct_counts_match_standard_plan(events_db: Session, grouping: str, work_mem: str) -> None:
    events_db.execute(f"SET work_mem = '{work_mem}'")
    counts = ", ".join(f"count(DISTINCT {column})" for column in COLUMNS)
    groups = f"""
        SELECT hll_agg(i), {counts}, count(few), count(DISTINCT 60 / g) FILTER (WHERE g <> 0), sum(exact)
        FROM t GROUP BY {grouping}
    """
    assert_fused_result_matches(events_db, f"SELECT row::text FROM ({groups}) row ORDER BY 1")


def test_distinct_count_in_edge_cases_matches_standard_plan(events_db: Session) -> None:
    for query in (
        "SELECT hll_count(i), count(DISTINCT few) FROM t WHERE i < 0",
        "SELECT g, hll_count(i), count(DISTINCT g) FROM t GROUP BY ROLLUP (g) ORDER BY 1, 2",
        "SELECT few, hll_count(i) FROM t GROUP BY few HAVING count(DISTINCT g) = 6 ORDER BY 1",
        "SELECT n, (SELECT count(DISTINCT uid) + hll_count(i) FROM t WHERE i > n) FROM generate_series(0, 12000, 4000) n",
    ):
        assert_fused_result_matches(events_db, query)


def test_distinct_values_stay_within_work_mem(db: Session) -> None:
    db.execute("CREATE TABLE t AS SELECT generate_series(1, 300000) i; ANALYZE t; SET work_mem = '512kB'")
    query = "SELECT hll_count(i), count(DISTINCT i / 2) FROM t"
    plan = db.explain_query(query, "ANALYZE")
    assert "Disk Usage" in plan and int(re.findall(r"Memory Usage: (\d+)kB", plan)[0]) <= 1024, plan
    assert assert_fused_result_matches(db, query)[0][1] == 150001
