"""A write to a filter table records only the keys of rows that the query keeps, or the planner rejects the query."""

import pytest

from tests.support.harness import Session

INSERT = "bloom_table_insert('seen', e.id)"
JOINED = "events e JOIN subscribers s USING (id)"
SUBSCRIBED = "EXISTS (SELECT FROM subscribers s WHERE s.id = e.id)"
NEW_EVENTS = f"(SELECT id FROM events e WHERE {INSERT})"
FLAGGED_EVENTS = f"(SELECT id, {INSERT} AS is_new FROM events e)"
BATCH = "unnest(ids, bloom_table_insert_all('seen', ids)) u(id, is_new)"
SUBSCRIBER_IDS = list(range(1, 11))


@pytest.fixture(autouse=True)
def create_tables(db: Session) -> None:
    """Each of the 10 subscribers has two devices. The cost of `is_subscriber` exceeds that of any write."""
    db.execute("""
        SELECT bloom_table_create('seen', bloom_counting(1e4, 1e-6, key_type => 'bigint'));
        CREATE TABLE events AS SELECT generate_series(1, 200) AS id;
        CREATE TABLE subscribers AS SELECT generate_series(1, 10) AS id;
        CREATE TABLE devices AS SELECT id, device FROM subscribers, generate_series(1, 2) device;
        CREATE TABLE batches AS SELECT 1 AS batch, array_agg(id) AS ids FROM subscribers UNION ALL SELECT 2, '{99}';
        CREATE TABLE inbox (id int);
        CREATE INDEX ON events (id);
        CREATE VIEW subscribed AS SELECT id FROM events JOIN subscribers USING (id);
        CREATE FUNCTION is_subscriber(id int) RETURNS boolean LANGUAGE plpgsql COST 1e6 AS 'BEGIN RETURN id <= 10; END';
        CREATE FUNCTION mark_seen(id int) RETURNS boolean LANGUAGE sql AS $$SELECT bloom_table_insert('seen', id)$$;
        ANALYZE;
    """)


def list_recorded_keys(db: Session) -> list[int]:
    return [key for (key,) in db.fetch_all("SELECT id FROM events WHERE bloom_table_contains('seen', id) ORDER BY id")]


QUERIES_OF_SUBSCRIBERS = [
    f"SELECT id FROM {JOINED} WHERE {INSERT}",
    f"SELECT e.id FROM events e, subscribers s WHERE {INSERT} AND e.id = s.id",
    f"SELECT e.id FROM events e JOIN subscribers s ON {INSERT} AND e.id = s.id",
    f"SELECT e.id FROM events e JOIN events other ON {INSERT} AND e.id = other.id WHERE is_subscriber(other.id)",
    f"SELECT id FROM events e WHERE {INSERT} AND is_subscriber(id)",
    f"SELECT id FROM events e WHERE {INSERT} AND {SUBSCRIBED}",
    f"SELECT id FROM events e WHERE {INSERT} AND id IN (SELECT id FROM devices)",
    f"SELECT id FROM events e WHERE {INSERT} AND NOT EXISTS (SELECT FROM events o WHERE o.id = e.id - 10)",
    f"SELECT id FROM events e WHERE EXISTS (SELECT FROM subscribers s WHERE {INSERT} AND s.id = e.id)",
    f"SELECT id FROM {JOINED} WHERE (SELECT {INSERT})",
    f"SELECT id FROM {JOINED} WHERE mark_seen(e.id)",
    f"SELECT id FROM {JOINED} WHERE (bloom_table_insert_all('seen', ARRAY[e.id]))[1]",
    f"SELECT id FROM {JOINED} WHERE bloom_table_insert_if_absent('seen', e.id)",
    f"SELECT id FROM {JOINED} WHERE (bloom_table_insert_all_if_absent('seen', ARRAY[e.id]))[1]",
    f"SELECT id FROM {JOINED} WHERE bloom_table_insert(value => e.id, tbl => 'seen')",
    f"SELECT id FROM events e LEFT JOIN subscribers s USING (id) WHERE {INSERT} AND coalesce(s.id, 0) > 0",
    f"SELECT id FROM events e FULL JOIN subscribers s USING (id) WHERE {INSERT} AND coalesce(s.id, 0) > 0",
    f"SELECT id FROM subscribed e WHERE {INSERT}",
    f"SELECT id FROM (SELECT id FROM subscribed GROUP BY id) e WHERE {INSERT}",
    f"SELECT id FROM (TABLE subscribed UNION ALL SELECT id FROM subscribed WHERE id < 0) e WHERE {INSERT}",
    f"SELECT id FROM {NEW_EVENTS} e WHERE is_subscriber(id)",
    f"SELECT id FROM {NEW_EVENTS} e WHERE {SUBSCRIBED}",
    f"SELECT id FROM {FLAGGED_EVENTS} e WHERE is_new AND id <= 10",
    f"SELECT id FROM (SELECT id FROM {JOINED} WHERE {INSERT}) n LEFT JOIN devices USING (id) GROUP BY id",
    f"SELECT id FROM events e GROUP BY id HAVING {INSERT} AND is_subscriber(max(id))",
    f"SELECT id FROM {JOINED} WHERE {INSERT} ORDER BY id DESC",
    f"SELECT id FROM events e WHERE {INSERT} GROUP BY id HAVING id <= 10",
    f"SELECT id FROM events e WHERE {INSERT} LIMIT 10",
    f"SELECT id FROM {NEW_EVENTS} e LIMIT 10",
    f"SELECT id, {INSERT} FROM events e ORDER BY -id DESC LIMIT 10",
    f"SELECT DISTINCT ON (id % 10) id, {INSERT} FROM events e ORDER BY id % 10, id",
    f"SELECT id FROM batches, {BATCH} WHERE is_new AND batch = 1",
    f"WITH e AS MATERIALIZED (SELECT id FROM events ORDER BY id LIMIT 10) SELECT id FROM e WHERE {INSERT}",
    f"""WITH RECURSIVE r(id) AS (SELECT id FROM {JOINED} WHERE {INSERT} AND id = 1
        UNION ALL SELECT e.id FROM r, subscribers e WHERE {INSERT} AND e.id = r.id + 1) TABLE r""",
    f"SELECT id FROM {JOINED} LEFT JOIN (SELECT DISTINCT id FROM devices) unused USING (id) WHERE {INSERT}",
    f"SELECT e.id FROM subscribers s, LATERAL (SELECT id FROM events WHERE id = s.id OFFSET 0) e WHERE {INSERT}",
    f"SELECT id FROM {JOINED} WHERE {INSERT} FOR UPDATE",
    f"SELECT id FROM {JOINED} WHERE {INSERT} OR s.id < 0",
    f"SELECT e.id FROM events e, subscribers s WHERE ({INSERT} AND e.id = s.id) OR s.id < 0",
    f"SELECT e.id FROM events e JOIN subscribers s ON s.id < 0 OR (({INSERT} OR e.id < 0) AND e.id = s.id)",
    f"SELECT id FROM events e WHERE ({INSERT} AND {SUBSCRIBED}) OR id < 0",
    f"SELECT id FROM events e GROUP BY id HAVING ({INSERT} AND is_subscriber(max(id))) OR id < 0",
    "SELECT unnest(ids), bloom_table_insert('seen', unnest(ids)) FROM batches WHERE batch = 1",
    "SELECT unnest(ids), unnest(bloom_table_insert_all('seen', ids)) FROM batches WHERE batch = 1",
    f"INSERT INTO inbox SELECT id FROM {JOINED} WHERE {INSERT} RETURNING id",
    f"UPDATE events e SET id = e.id FROM subscribers s WHERE {INSERT} AND s.id = e.id RETURNING e.id",
]


@pytest.mark.parametrize("query", QUERIES_OF_SUBSCRIBERS)
def test_records_only_returned_rows(db: Session, query: str) -> None:
    # The statement is the first of its session, so the library is not loaded when planning starts.
    assert sorted(row[0] for row in db.open_connection().fetch_all(query)) == SUBSCRIBER_IDS
    assert list_recorded_keys(db) == SUBSCRIBER_IDS


@pytest.mark.parametrize("method", ["hashjoin", "mergejoin", "nestloop"])
def test_evaluates_write_once_per_row(db: Session, method: str) -> None:
    for other_method in {"hashjoin", "mergejoin", "nestloop"} - {method}:
        db.execute(f"SET enable_{other_method} = off")
    db.execute("SET jit = off")
    has_device = "EXISTS (SELECT FROM devices d WHERE d.id = e.id)"
    assert db.fetch_all(f"SELECT id FROM events e WHERE NOT {INSERT} AND {has_device}") == []
    assert db.fetch_scalar(f"SELECT count(*) FROM {JOINED} WHERE bloom_table_remove('seen', e.id)") == 10
    assert list_recorded_keys(db) == []
    new_subscribers = f"(SELECT id FROM {JOINED} WHERE {INSERT})"
    assert db.fetch_scalar(f"SELECT count(*) FROM {new_subscribers} n LEFT JOIN devices USING (id)") == 20


def test_removes_only_returned_rows(db: Session) -> None:
    db.execute(f"SELECT {INSERT} FROM events e")
    db.execute(f"SELECT FROM {JOINED} WHERE bloom_table_remove('seen', e.id)")
    assert list_recorded_keys(db) == list(range(11, 201))


@pytest.mark.parametrize(
    "statement",
    [
        f"SELECT hll_count(id) FROM {JOINED} WHERE {INSERT}",
        f"DELETE FROM events e USING subscribers s WHERE {INSERT} AND s.id = e.id; INSERT INTO events TABLE subscribers",
        f"MERGE INTO events e USING subscribers s ON {INSERT} AND e.id = s.id WHEN MATCHED THEN UPDATE SET id = s.id",
        f"""MERGE INTO inbox USING events e ON inbox.id = e.id
            WHEN NOT MATCHED AND {INSERT} AND e.id <= 10 THEN INSERT VALUES (e.id)""",
        f"""SET plan_cache_mode = force_generic_plan;
            PREPARE welcome(regclass) AS SELECT FROM {JOINED} WHERE bloom_table_insert($1, e.id);
            EXECUTE welcome('seen'); TRUNCATE seen; EXECUTE welcome('seen')""",
    ],
)
def test_statement_records_only_surviving_rows(db: Session, statement: str) -> None:
    db.execute(statement)
    assert list_recorded_keys(db) == SUBSCRIBER_IDS


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (f"SELECT id FROM events e WHERE {INSERT} ORDER BY id DESC LIMIT 5", "LIMIT"),
        (f"SELECT id FROM events e WHERE {INSERT} GROUP BY id LIMIT 5", "LIMIT"),
        (f"SELECT id, {INSERT} FROM events e ORDER BY 2 LIMIT 5", "LIMIT"),
        (f"SELECT id FROM {FLAGGED_EVENTS} e ORDER BY -id LIMIT 5", "LIMIT"),
        (f"SELECT id FROM (SELECT id FROM events e WHERE {INSERT} ORDER BY -id) e LIMIT 5", "LIMIT"),
        (f"SELECT id FROM batches, {BATCH} WHERE is_new LIMIT 5", "LIMIT"),
        (f"SELECT {INSERT} FROM events e OFFSET 5", "OFFSET"),
        (f"SELECT DISTINCT ON (id % 10) id FROM events e WHERE {INSERT}", "DISTINCT ON"),
        (f"SELECT id % 7 FROM events e WHERE {INSERT} GROUP BY 1 HAVING count(*) > 28", "HAVING"),
        (f"SELECT count({INSERT}) FROM events e GROUP BY id % 7 HAVING count(*) > 28", "HAVING"),
        (f"SELECT id FROM events e WHERE {INSERT} FOR UPDATE SKIP LOCKED", "SKIP LOCKED"),
        (
            f"MERGE INTO events e USING subscribers s ON e.id = s.id AND {INSERT} WHEN MATCHED AND s.id = 1 THEN DELETE",
            "WHEN",
        ),
        (f"SELECT generate_series(id, 10) FROM events e WHERE {INSERT}", "set-returning"),
        (f"SELECT generate_series(1, 0) FROM events e WHERE {INSERT}", "set-returning"),
        (f"SELECT generate_series(id, 10) FROM events e GROUP BY id HAVING {INSERT}", "set-returning"),
        (f"SELECT generate_series(id, 10), {INSERT} FROM events e", "set-returning"),
        (f"SELECT generate_series(id, 10) FROM {NEW_EVENTS} e", "set-returning"),
        (f"SELECT generate_series(id, 10) FROM {FLAGGED_EVENTS} e WHERE is_new", "set-returning"),
        (f"{NEW_EVENTS} EXCEPT TABLE subscribers", "EXCEPT"),
        (f"SELECT id FROM {NEW_EVENTS} e JOIN subscribers USING (id)", "join"),
        (f"SELECT id FROM subscribers WHERE id IN {NEW_EVENTS}", "join"),
        (f"SELECT FROM subscribers s LEFT JOIN events e ON e.id = s.id AND {INSERT}", "join"),
        (f"SELECT id FROM {FLAGGED_EVENTS} e JOIN subscribers USING (id)", "join"),
        (f"SELECT FROM {JOINED}, LATERAL {INSERT} is_new WHERE is_new", "join"),
        (f"SELECT id FROM batches, {BATCH} WHERE is_new AND id > 5", "condition"),
        (f"SELECT FROM (SELECT rank() OVER (ORDER BY id) FROM events e WHERE {INSERT}) e WHERE rank = 1", "condition"),
    ],
)
def test_rejects_query_that_discards_written_rows(db: Session, query: str, cause: str) -> None:
    error = db.open_connection().expect_error(f"EXPLAIN {query}")
    assert cause in error["message_primary"]
    assert "AS MATERIALIZED" in error["message_hint"]


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT count(*) FROM events e WHERE {INSERT} ORDER BY 1 LIMIT 1",
        f"SELECT id FROM events e WHERE {INSERT} ORDER BY id LIMIT ALL OFFSET 0",
        f"SELECT DISTINCT id % 2 FROM events e WHERE {INSERT}",
        f"SELECT id FROM {FLAGGED_EVENTS} e LEFT JOIN subscribers USING (id) WHERE is_new",
        f"SELECT generate_series(1, 2), unnest(ARRAY[1, 2]) FROM events e WHERE {INSERT}",
        f"SELECT unnest(ARRAY[id, -id]) FROM events e WHERE {INSERT}",
        f"SELECT unnest(array_agg(id)) FROM events e WHERE {INSERT}",
        "SELECT unnest(a) FROM (SELECT bloom_table_insert_all('seen', array_agg(id)) a FROM events) e",
        f"{NEW_EVENTS} UNION TABLE subscribers",
        f"WITH n AS {NEW_EVENTS} SELECT id FROM n JOIN subscribers USING (id) ORDER BY id LIMIT 1",
        "SELECT FROM (SELECT bloom_table_insert_all('seen', array_agg(id)) a FROM events) e, unnest(a) n WHERE n",
    ],
)
def test_accepts_query_that_records_every_row(db: Session, query: str) -> None:
    db.execute(query)
    assert list_recorded_keys(db) == list(range(1, 201))


def test_rejects_offset_parameter_in_custom_plan(db: Session) -> None:
    """A generic plan cannot assume that the offset is 0, so the statement must not start to fail after five runs."""
    db.execute(f"PREPARE page(int) AS SELECT {INSERT} FROM events e OFFSET $1")
    assert "OFFSET" in db.expect_error("EXECUTE page(0)")["message_primary"]


def test_partitionwise_join_records_only_returned_rows(db: Session) -> None:
    db.execute("""
        CREATE TABLE parts (id int) PARTITION BY HASH (id);
        CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO parts TABLE events;
        SET enable_partitionwise_join = on;
    """)
    db.execute(f"UPDATE parts e SET id = e.id FROM parts o WHERE {INSERT} AND o.id = e.id AND is_subscriber(o.id)")
    assert list_recorded_keys(db) == SUBSCRIBER_IDS


def test_write_without_from_clause_follows_other_conditions(db: Session) -> None:
    db.execute("""DO $$ BEGIN FOR id IN 1..20 LOOP
                      INSERT INTO inbox SELECT id WHERE bloom_table_insert('seen', id) AND is_subscriber(id);
                  END LOOP; END $$""")
    assert list_recorded_keys(db) == SUBSCRIBER_IDS
