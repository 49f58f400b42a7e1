"""pg_sketch_hll_bridge: converting hll columns while the writers of postgresql-hll keep running."""

import pytest

from tests.support.harness import Session

INSTALL = "CREATE EXTENSION pg_sketch_hll_bridge CASCADE; SET search_path = public, sketch_hll"
CREATE_DAILY = """
    CREATE TABLE daily (day int PRIMARY KEY, users hll DEFAULT hll_empty());
    INSERT INTO daily SELECT 1, hll_add_agg(hll_hash_integer(id)) FROM generate_series(1, 100) id
"""
CONVERT = "SELECT hll_convert_column('daily', 'users')"
TOTAL = "SELECT #hll_union_agg(users) FROM daily"
COLUMN_TYPE = (
    "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'daily'::regclass AND attnum = 2"
)
WRITE_EXPRESSIONS = (
    "users || hll_hash_text('v')",
    "hll_hash_text('v') || users",
    "hll_add(users, hll_hash_integer(1))",
    "users || NULL::hll_hashval",
    "users || NULL::hll",
    "users || (SELECT hll_add_agg(hll_hash_integer(i)) FROM generate_series(91, 110) i)",
    "users || (SELECT hll_add_agg(hll_hash_integer(1)) WHERE false)",
    "(hll_empty() || hll_hash_bigint(7, 123)) || users",
    "hll_union(users, hll_empty() || hll_hash_text('v'))",
    "hll_union(hll_empty(), users)",
    "COALESCE(users, hll_empty()) || hll_hash_text('v') || hll_hash_text('w')",
    "CASE WHEN users IS NULL THEN hll_empty() ELSE users END",
)


@pytest.fixture
def bridge_db(hll_db: Session) -> Session:
    hll_db.execute(f"{INSTALL}; {CREATE_DAILY}")
    return hll_db


def test_writers_give_same_counts_after_conversion(bridge_db: Session) -> None:
    def run_writers() -> list[object]:
        counts: list[object] = []
        for expression in WRITE_EXPRESSIONS:
            with bridge_db.connection.transaction(force_rollback=True):
                bridge_db.execute(f"UPDATE daily SET users = {expression}")
                counts.append(bridge_db.fetch_all("SELECT #users FROM daily ORDER BY day"))
        return counts

    bridge_db.execute("INSERT INTO daily VALUES (2, NULL), (3, DEFAULT)")
    expected = run_writers()
    bridge_db.execute(CONVERT)
    assert run_writers() == expected
    bridge_db.execute("""
        INSERT INTO daily SELECT 1, hll_add_agg(hll_hash_integer(id)) FROM generate_series(51, 150) id
        ON CONFLICT (day) DO UPDATE SET users = daily.users || excluded.users
    """)
    assert bridge_db.fetch_scalar(TOTAL) == 150


@pytest.mark.parametrize("path", ["public", "public, sketch_hll", "sketch_hll, public"])
def test_queries_on_hll_columns_are_unchanged(hll_db: Session, path: str) -> None:
    expressions = (
        *WRITE_EXPRESSIONS,
        *("users || 'x'::text", "'x'::varchar || users", "users || '\\x118b7f'", "users = '\\x118b7f'", "#users"),
        *(
            "hll_add('\\x118b7f', hll_hash_text('v'))",
            "'\\x118b7f' || hll_hash_text('v')",
            "hll_hash_text('v') || NULL",
        ),
        *("hll_union(users, NULL)", "ARRAY[users] || users", "users <> users", "NULLIF(users, hll_empty())"),
    )
    query = "SELECT " + ", ".join(f"({item})::text, pg_typeof({item})::text" for item in expressions) + " FROM daily"
    hll_db.execute(CREATE_DAILY)
    expected = hll_db.fetch_all(query)
    hll_db.execute(f"{INSTALL}; SET search_path = {path}")
    assert hll_db.fetch_all(query) == expected


def test_key_class_is_enforced_before_and_after_drop_cascade(bridge_db: Session) -> None:
    bridge_db.execute(f"ALTER TABLE daily ADD CHECK (#users < 1000); CREATE INDEX ON daily ((#users)); {CONVERT}")
    bridge_db.execute("INSERT INTO daily VALUES (2, DEFAULT), (3, hll_new()), (4, NULL)")
    bridge_db.execute("UPDATE daily SET users = users || hll_hash_integer(150) WHERE day = 2")
    assert bridge_db.fetch_all("SELECT * FROM hll_list_dependents()") == []
    definitions = """
        SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'daily'::regclass
        UNION SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
        UNION SELECT indexdef FROM pg_indexes WHERE tablename = 'daily' ORDER BY 1
    """
    expected = bridge_db.fetch_all(definitions)
    assert ("hll_new(11, 'other'::text)",) in expected
    for statement in ("SELECT", "DROP EXTENSION hll CASCADE"):
        bridge_db.execute(statement)
        for day in (1, 2, 3, 4):
            error = bridge_db.expect_error(f"UPDATE daily SET users = hll_insert(users, 150) WHERE day = {day}")
            assert error["sqlstate"] == "42804"
        assert bridge_db.fetch_all(definitions) == expected
        assert bridge_db.fetch_scalar(TOTAL) == 101


def test_dependents_are_listed_and_named_by_refusal(bridge_db: Session) -> None:
    bridge_db.execute("""
        CREATE DOMAIN visitors AS hll;
        CREATE TABLE other (many hll[], named visitors);
        CREATE MATERIALIZED VIEW raw AS SELECT hll_add_agg(hll_hash_bigint(1));
        CREATE VIEW counts AS SELECT #users AS n FROM daily;
        CREATE MATERIALIZED VIEW snapshot AS TABLE counts;
        ALTER TABLE daily ADD uniques float8 GENERATED ALWAYS AS (#users) STORED, ADD CONSTRAINT small CHECK (#users < 999);
        CREATE INDEX by_count ON daily ((#users));
        CREATE POLICY nonempty ON daily USING (#users > 0);
        CREATE TRIGGER skip BEFORE UPDATE OF users ON daily FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
        CREATE FUNCTION total() RETURNS float8 BEGIN ATOMIC SELECT #hll_union_agg(users) FROM daily; END;
        CREATE FUNCTION signature(hll) RETURNS int RETURN 1;
        CREATE FUNCTION body() RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM HLL_EMPTY(); END';
        CREATE FUNCTION unrelated() RETURNS bigint LANGUAGE sql AS 'SELECT hll_count(1)'
    """)
    blockers = {
        "function public.total()",
        "generated column public.daily.uniques",
        "materialized view public.snapshot",
        "policy nonempty on public.daily",
        "trigger skip on public.daily",
    }
    assert {" ".join(row) for row in bridge_db.fetch_all("SELECT * FROM hll_list_dependents()")} == blockers | {
        "array column public.other.many",
        "default value for public.daily.users",
        "domain public.visitors",
        "domain column public.other.named",
        "function public.signature(public.hll)",
        "function body public.body()",
        "index public.by_count",
        "materialized view public.raw",
        "table column public.daily.users",
        "table constraint small on public.daily",
        "view public.counts",
    }
    detail = bridge_db.expect_error(CONVERT)["message_detail"]
    assert set(detail.split(": ")[1].removesuffix(".").split(", ")) == blockers


def test_views_keep_owner_grants_options_and_comments(bridge_db: Session) -> None:
    role = f'"Owner of {bridge_db.database}"'
    bridge_db.execute(f"""
        CREATE ROLE {role}; GRANT SELECT ON daily TO {role};
        CREATE VIEW "a ""view" AS TABLE daily;
        CREATE VIEW base WITH (security_barrier) AS SELECT * FROM daily WHERE day > 0 WITH CHECK OPTION;
        CREATE OR REPLACE VIEW "a ""view" AS TABLE base;
        CREATE VIEW total AS SELECT #hll_union_agg(users) AS n FROM "a ""view";
        ALTER VIEW base OWNER TO {role}; GRANT SELECT (day) ON base TO PUBLIC;
        GRANT SELECT ON total TO {role} WITH GRANT OPTION;
        COMMENT ON VIEW base IS 'it''s'; COMMENT ON COLUMN base.day IS 'day';
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC
    """)
    properties = """
        SELECT relname, relowner, coalesce(relacl, acldefault('r', relowner))::text, reloptions, attname, attacl::text,
            obj_description(c.oid, 'pg_class'), col_description(c.oid, attnum)
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE relkind = 'v' AND relnamespace = 'public'::regnamespace ORDER BY relname, attnum
    """
    expected = bridge_db.fetch_all(properties)
    bridge_db.execute(f"{CONVERT}; DROP EXTENSION hll CASCADE")
    assert bridge_db.fetch_all(properties) == expected
    assert bridge_db.fetch_scalar("TABLE total") == 100
    assert bridge_db.fetch_scalar("SHOW search_path") == "public, sketch_hll"


def test_hierarchies_keep_precision_and_each_default(bridge_db: Session) -> None:
    bridge_db.execute("""
        CREATE TABLE "Parted" (day int, "a b" hll(13, 4) DEFAULT hll_empty(13, 4)) PARTITION BY LIST (day);
        CREATE TABLE part PARTITION OF "Parted" DEFAULT;
        ALTER TABLE part ALTER "a b" SET DEFAULT hll_empty(13, 4) || hll_hash_text('v');
        CREATE TABLE parent (users hll); CREATE TABLE child (users hll DEFAULT hll_empty(14)) INHERITS (parent);
        INSERT INTO child SELECT hll_add_agg(hll_hash_bigint(i), 14) FROM generate_series(1, 50000) i
    """)
    assert bridge_db.fetch_scalar("""SELECT hll_convert_column('"Parted"', 'a b')""") == "sketch(13)"
    assert bridge_db.fetch_scalar("SELECT hll_convert_column('parent', 'users')") == "sketch(14)"
    bridge_db.execute("DROP EXTENSION hll CASCADE")
    for table, column, expected in (('"Parted"', '"a b"', 0), ("part", '"a b"', 1), ("parent", "users", None)):
        assert bridge_db.fetch_scalar(f"INSERT INTO {table} DEFAULT VALUES RETURNING #{column}") == expected
    assert bridge_db.fetch_scalar("SELECT #users FROM child") == pytest.approx(50000, rel=3 * 1.04 / 128)
    assert bridge_db.fetch_scalar("INSERT INTO child DEFAULT VALUES RETURNING #users") == 0
    assert bridge_db.expect_error("INSERT INTO child SELECT hll_agg(1)")["sqlstate"] == "42804"


def test_casts_accept_values_that_django_sends(bridge_db: Session) -> None:
    bridge_db.execute(f"INSERT INTO daily VALUES (2, ''::bytea::hll); {CONVERT}")
    bridge_db.execute("UPDATE daily SET users = users::bytea::hll")
    assert bridge_db.fetch_all("SELECT #users FROM daily ORDER BY day") == [(100,), (0,)]
    bridge_db.execute("UPDATE daily SET users = CAST(users AS hll)")
    assert bridge_db.fetch_scalar(TOTAL) == pytest.approx(100, rel=0.07)


def test_parameter_functions_give_same_results_after_conversion(bridge_db: Session) -> None:
    bridge_db.execute("""
        INSERT INTO daily VALUES (2, DEFAULT), (3, NULL);
        INSERT INTO daily SELECT 4, hll_add_agg(hll_hash_integer(id)) FROM generate_series(1, 20000) id
    """)
    query = """
        SELECT hll_log2m(users), hll_type(users), hll_regwidth(users), hll_sparseon(users), hll_schema_version(users)
        FROM daily ORDER BY day
    """
    expected = bridge_db.fetch_all(query)
    bridge_db.execute(CONVERT)
    assert bridge_db.fetch_all(query) == expected


def test_failed_conversion_changes_nothing(bridge_db: Session) -> None:
    bridge_db.execute("CREATE VIEW counts AS SELECT #users FROM daily; CREATE TABLE child () INHERITS (daily)")
    for setup, arguments, message in (
        ("", "'daily', 'missing'", "does not exist"),
        ("", "'daily', 'day'", "its type is integer"),
        ("", "'daily', NULL", "must not be NULL"),
        ("", "'child', 'users'", "convert the parent"),
        ("", "'daily', 'users', 99", "99"),
        ("CREATE MATERIALIZED VIEW m AS SELECT hll_empty() h", "'m', 'h'", "not an ordinary"),
        ("INSERT INTO daily VALUES (2, hll_empty(12) || hll_hash_text('v'))", "'daily', 'users'", "{11,12}"),
        ("ALTER TABLE daily ADD CHECK (users <> hll_empty())", "'daily', 'users'", "other objects depend"),
        ("CREATE VIEW printed AS SELECT hll_print(users)::text FROM daily", "'daily', 'users'", "hll_print"),
        (
            "ALTER TABLE daily ALTER users SET DEFAULT hll_empty() || hll_hash_any(now())",
            "'daily', 'users'",
            "constant",
        ),
        ("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "'daily', 'users'", "READ COMMITTED"),
    ):
        assert message in bridge_db.expect_error(f"{setup}; SELECT hll_convert_column({arguments})")["message_primary"]
        assert bridge_db.fetch_scalar(COLUMN_TYPE) == "hll"
        assert bridge_db.fetch_scalar("TABLE counts") == 100


def test_only_table_owner_converts_and_needs_no_search_path(bridge_db: Session) -> None:
    role = f"converter_of_{bridge_db.database}"
    bridge_db.execute(
        f"CREATE ROLE {role} LOGIN; GRANT ALL ON daily TO {role}; GRANT CREATE ON SCHEMA public TO {role}"
    )
    session = bridge_db.open_connection(role)
    session.execute("CREATE VIEW counts AS SELECT #users FROM daily; SET search_path = ''")
    convert = "SELECT sketch_hll.hll_convert_column('public.daily', 'users')"
    assert session.expect_error(convert)["sqlstate"] == "42501"
    bridge_db.execute(f"ALTER TABLE daily OWNER TO {role}")
    assert session.fetch_scalar(convert) == "sketch(11)"
    assert session.fetch_scalar("TABLE public.counts") == 100


def test_array_column_converts_by_cast(bridge_db: Session) -> None:
    bridge_db.execute("CREATE TABLE arrays AS SELECT ARRAY[users, NULL] AS parts FROM daily")
    bridge_db.execute("ALTER TABLE arrays ALTER parts TYPE sketch[]; DROP EXTENSION hll CASCADE")
    assert bridge_db.fetch_all("SELECT #parts[1], #parts[2] FROM arrays") == [(100, None)]
