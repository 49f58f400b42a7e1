"""Installation privileges and schemas, and input validation of the installed types."""

import psycopg
import pytest

from tests.support import catalog, samples
from tests.support.harness import FORCE_PARALLEL, Cluster, Session, get_bindir, run_command
from tests.support.owners import connect_as_database_owner, create_shadowing_objects


def test_install_by_database_owner_runs_no_shadowing_object(cluster: Cluster) -> None:
    owner = connect_as_database_owner(cluster)
    create_shadowing_objects(owner)
    owner.execute("CREATE EXTENSION pg_sketch")
    samples.create_tables(owner)
    samples.assert_intact(owner)
    owner.execute("DROP EXTENSION pg_sketch CASCADE")


def test_extension_works_in_any_schema_with_empty_search_path(cluster: Cluster) -> None:
    db = cluster.create_database(extensions=())
    db.execute('CREATE SCHEMA first; CREATE SCHEMA "odd $$ ""name"; CREATE EXTENSION pg_sketch SCHEMA first')
    db.execute(f"SET search_path = ''; CREATE TABLE public.t AS SELECT generate_series(1, 200) AS i; {FORCE_PARALLEL}")
    for index, schema in enumerate(("first", '"odd $$ ""name"')):
        db.execute(f"ALTER EXTENSION pg_sketch SET SCHEMA {schema}")
        query = f"""
            SELECT s.hll_estimate(s.hll_agg(i)::s.sketch(12) OPERATOR(s.||) NULL), s.bloom_agg(i) OPERATOR(s.@>) 7,
                s.bloom_map_agg(i::text, 'v') OPERATOR(s.->) '7', count(DISTINCT s.ttl_filter_new('1 day')),
                s.bloom_table_insert_all(s.bloom_table_create('public.f{index}', s.bloom_standard(9)), ARRAY[1, 1])
            FROM public.t
        """
        assert db.fetch_all(query.replace("s.", f"{schema}.")) == [(200, True, "v", 1, [True, False])]


def test_invalid_input_is_a_soft_error(db: Session) -> None:
    if db.connection.info.server_version < 160000:
        pytest.skip("soft errors require PostgreSQL 16")
    empty_values = {
        "sketch": "hll_new()",
        "bloom": "bloom_scalable()",
        "ttl_filter": "ttl_filter_new('1 s')",
        "bloom_map": "bloom_map_new()",
    }
    for name, empty in empty_values.items():
        valid_text = db.fetch_scalar(f"SELECT {empty}::text")
        texts = [valid_text, "nonsense", "\\xzz", valid_text[:-2], valid_text[:4] + "09" + valid_text[6:]]
        validity = [db.fetch_scalar("SELECT pg_input_is_valid(%s, %s)", text, name) for text in texts]
        assert validity == [True] + [False] * 4
        assert name in db.fetch_scalar("SELECT message FROM pg_input_error_info(%s, %s)", texts[3], name)
        if db.connection.info.server_version >= 170000:
            db.execute(f"CREATE TABLE of_{name} (value {name})")
            with db.connection.cursor().copy(f"COPY of_{name} FROM STDIN (ON_ERROR ignore)") as copy:
                for text in texts:
                    copy.write_row([text])
            assert db.fetch_all(f"SELECT value::text FROM of_{name}") == [(valid_text,)]


def test_unsupported_format_version_is_named_in_error(db: Session) -> None:
    samples.create_tables(db)
    for column, name in (
        ("registers", "sketch"),
        ("standard", "bloom"),
        ("expiring", "ttl_filter"),
        ("map", "bloom_map"),
    ):
        with pytest.raises(psycopg.errors.FeatureNotSupported, match=f"{name} value has format version 9"):
            db.execute(f"SELECT set_byte({column}::bytea, 1, 9)::{name} FROM samples")


@pytest.fixture(params=["pg_sketch_hll_compat", "pg_sketch_hll_bridge"])
def companion(request: pytest.FixtureRequest, db: Session) -> str:
    """The name of a companion that is installed in `db`. Each one makes a type `hll` available."""
    if request.param == "pg_sketch_hll_bridge":
        request.getfixturevalue("hll_db")
    db.execute(f"CREATE EXTENSION {request.param} CASCADE; SET search_path = public, sketch_hll")
    return str(request.param)


def test_companion_objects_have_comments_and_are_in_companion_schemas(db: Session, companion: str) -> None:
    # An array type has no comment of its own.
    objects = db.fetch_all(
        """
        SELECT o.identity, o.schema, obj_description(objid, classid::regclass::text)
        FROM pg_depend, pg_identify_object(classid, objid, 0) o
        WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = %s)
            AND NOT (o.type = 'type' AND right(o.identity, 2) = '[]')
        """,
        companion,
    )
    assert len(objects) >= 5
    assert [identity for identity, _, comment in objects if not comment] == []
    # The bridge's operators for hll and text must be visible under every search_path.
    text_operators = {"pg_catalog.||(public.hll,pg_catalog.text)", "pg_catalog.||(pg_catalog.text,public.hll)"}
    outside = {identity for identity, schema, _ in objects if schema not in (None, "sketch_hll", "sketch_citus")}
    assert outside == (text_operators if companion == "pg_sketch_hll_bridge" else set())


@pytest.mark.usefixtures("companion")
def test_dump_and_restore_preserves_hll_columns(cluster: Cluster, db: Session) -> None:
    db.execute("""
        CREATE TABLE daily (users hll DEFAULT hll_empty(), buyers hll(13, 2, 1, 0), imported sketch(11), last hll_hashval);
        INSERT INTO daily
        SELECT hll_add_agg(hash), hll_add_agg(hash, 13, 2, 1, 0), hll_add_agg(hash), hll_hash_text('ann')
        FROM generate_series(1, 5000) i, hll_hash_integer(i) hash;
        INSERT INTO daily DEFAULT VALUES;
        CREATE VIEW totals AS SELECT #hll_union_agg(users || hll_hash_text('bob')) AS users FROM daily
    """)
    restored = cluster.create_database(extensions=())
    dump = run_command(get_bindir() / "pg_dump", db.get_conninfo())
    run_command(get_bindir() / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", restored.get_conninfo(), input=dump)
    restored.execute("SET search_path = public, sketch_hll")
    for query in (
        "INSERT INTO daily (imported) SELECT imported || hll_hash_integer(0) FROM daily RETURNING *",
        "TABLE daily",
        "TABLE totals",
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'daily'::regclass ORDER BY attnum",
    ):
        assert restored.fetch_all(query) == db.fetch_all(query), query
    assert catalog.dump_catalog(restored) == catalog.dump_catalog(db)
