"""Clients of postgresql-hll get the same results from pg_sketch_hll_compat, and from a column that the bridge converted.

django-pg-hll runs as installed. The statements for Cube and active_hll have the forms that those libraries generate.
Every set is small enough for both extensions to count exactly, so all backends share the expected values.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import django
import pytest
from django.conf import settings
from django.contrib.postgres.operations import CreateExtension
from django.db import connection, migrations, models
from django.db.migrations.operations.base import Operation
from django.db.migrations.state import ModelState, ProjectState
from django_pg_bulk_update import bulk_update, bulk_update_or_create
from django_pg_hll import aggregate, values
from django_pg_hll.fields import HllField
from django_pg_hll.migration import HllExtension

from tests.support.harness import Session

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "unconfigured"}})
django.setup()

COMPAT_EXTENSIONS = ("pg_sketch", "pg_sketch_hll", "pg_sketch_hll_compat")


@dataclass
class Backend:
    db: Session
    name: str

    def reconnect(self) -> None:
        """Applies the database's search_path to both connections."""
        self.db.connection.close()
        self.db = self.db.open_connection()
        connection.close()

    def install(self, extension: str) -> None:
        self.db.execute(f"CREATE EXTENSION {extension} CASCADE")
        self.db.execute(f"ALTER DATABASE {self.db.database} SET search_path = public, sketch_hll")
        self.reconnect()

    def convert_columns(self, table: str, *columns: str) -> None:
        """Converts `columns` to sketches, if this backend is one that migrates."""
        if self.name not in ("bridge", "converted"):
            return
        self.install("pg_sketch_hll_bridge")
        for column in columns:
            self.db.execute("SELECT hll_convert_column(%s, %s)", table, column)
            assert self.db.fetch_scalar(f"SELECT pg_typeof((NULL::{table}).{column})::text") == "sketch"
        if self.name == "converted":
            self.db.execute("DROP EXTENSION hll CASCADE")
            self.install("pg_sketch_hll_compat")


@pytest.fixture(params=["hll", "compat", "bridge", "converted"])
def backend(request: pytest.FixtureRequest, db: Session) -> Iterator[Backend]:
    """`bridge` and `converted` start as `hll`. `converted` then replaces postgresql-hll with pg_sketch_hll_compat."""
    connection.settings_dict.update(NAME=db.database, HOST=str(db.cluster.data_directory), PORT=5432, USER="postgres")
    backend = Backend(db, request.param)
    if backend.name == "compat":
        backend.install("pg_sketch_hll_compat")
    else:
        request.getfixturevalue("hll_db")
    yield backend
    connection.close()
    backend.db.connection.close()


class Page(models.Model):
    id = models.IntegerField(primary_key=True)
    visitors = HllField()
    buyers = HllField(log2m=13, regwidth=2, expthresh=1, sparseon=0, null=True)

    class Meta:
        app_label = "site"
        db_table = "page"


def apply_migration(*operations: Operation) -> None:
    migration = migrations.Migration("0001_initial", "site")
    migration.operations = list(operations)
    with connection.schema_editor() as editor:
        migration.apply(ProjectState(), editor)


@pytest.fixture
def pages(backend: Backend) -> models.Manager:
    """Page 1 has the visitors 1 and 'ann', written before any conversion."""
    create_model = migrations.CreateModel(
        "Page", list(ModelState.from_model(Page).fields.items()), {"db_table": "page"}
    )
    create_extensions = map(CreateExtension, COMPAT_EXTENSIONS) if backend.name == "compat" else [HllExtension()]
    apply_migration(*create_extensions, create_model)
    Page.objects.create(id=1, visitors=values.HllSet([1, "ann"]), buyers=values.HllEmpty(13, 2, 1, 0))
    backend.convert_columns("page", "visitors", "buyers")
    return Page.objects


def fetch_visitor_counts() -> list[float]:
    return list(Page.objects.order_by("id").values_list("visitors__cardinality", flat=True))


def test_django_single_writes(backend: Backend, pages: models.Manager) -> None:
    pages.create(id=2, visitors=values.HllEmpty())
    pages.create(id=3, visitors=values.HllInteger(7) | values.HllText("bob") | values.HllInteger(7, hash_seed=5))
    pages.create(id=4, visitors=values.HllSet([True, 1, 100_000, 2**40, b"bytes", "text", values.HllAny(1.5)]))
    pages.filter(id=1).update(visitors=values.HllText("ann") | models.F("visitors"))
    pages.filter(id=1).update(visitors=values.HllSet([1, 2]) | models.F("visitors"))
    assert fetch_visitor_counts() == [3, 0, 3, 7]

    # save() sends back the bytes that get() read, with a cast to hll.
    page = pages.get(id=1)
    if backend.name == "bridge":
        # postgresql-hll parses the sketch's bytes in a cast to hll(13, 2, 1, 0), but not in a cast to plain hll.
        with pytest.raises(django.db.DataError, match="unknown schema version"):
            page.save()
        page.save(update_fields=["visitors"])
        page.buyers = None
    page.save()
    page.id = 5
    page.save()
    pages.filter(id=5).update(visitors=values.HllSet(["ann", "eve"]) | models.F("visitors"))
    assert fetch_visitor_counts() == [3, 0, 3, 7, 4]


def test_django_bulk_writes(pages: models.Manager) -> None:
    pages.bulk_create(
        [Page(id=2, visitors=values.HllBulkSet([*range(100), 100_000])), Page(id=3, visitors=values.HllEmpty())]
    )
    assert fetch_visitor_counts() == [2, 101, 0]
    additions = [{"id": id, "visitors": values.HllSet([1, "bob"])} for id in (1, 2, 3, 4)]
    bulk_update(Page, additions[:2], set_functions={"visitors": "hll_concat"})
    assert fetch_visitor_counts() == [3, 102, 0]
    bulk_update_or_create(Page, additions, set_functions={"visitors": "hll_concat"})
    assert fetch_visitor_counts() == [3, 102, 2, 2]


def test_django_bulk_update_of_model_instances(pages: models.Manager) -> None:
    pages.create(id=2, visitors=values.HllEmpty())
    first, second = pages.order_by("id")
    first.visitors = values.HllText("bob") | models.F("visitors")
    second.visitors = values.HllSet([1, 2, 3])
    pages.bulk_update([first, second], ["visitors"])
    assert fetch_visitor_counts() == [3, 3]


def test_django_lookups_and_aggregates(pages: models.Manager) -> None:
    pages.create(id=2, visitors=values.HllSet([1, 2, 3]))
    assert pages.get(visitors__cardinality__gt=2).id == 2
    assert pages.annotate(count=aggregate.Cardinality("visitors")).values_list("count").get(id=1) == (2,)
    totals = {"union": aggregate.UnionAggCardinality("visitors"), "sum": aggregate.CardinalitySum("visitors")}
    assert pages.aggregate(**totals) == {"union": 4, "sum": 5}
    assert pages.filter(id=9).aggregate(**totals) == {"union": None, "sum": None}
    pages.create(id=3, visitors=pages.aggregate(union=aggregate.UnionAgg("visitors"))["union"])
    assert fetch_visitor_counts() == [2, 3, 4]


def test_django_parameter_lookups(pages: models.Manager) -> None:
    assert pages.filter(visitors__log2m=11, buyers__log2m=13, visitors__schema_version=1).count() == 1
    assert pages.filter(visitors__regwidth=5, visitors__sparseon=1, visitors__type=2, buyers__type=1).count() == 1
    thresholds = pages.annotate(threshold=aggregate.HllExpThreshold("visitors")).values_list("threshold", flat=True)
    assert int(thresholds.get()[0]) == -1


def test_active_hll_statements(backend: Backend) -> None:
    backend.db.execute("""
        CREATE TABLE rollups (day integer PRIMARY KEY, ids hll, wide hll(12) DEFAULT hll_empty(12));
        INSERT INTO rollups (day, ids) VALUES (1, hll_empty() || hll_hash_bigint(1) || hll_hash_text('ann')), (2, NULL);
        CREATE TABLE events AS SELECT i % 2 + 3 AS day, i::bigint % 10 AS visitor FROM generate_series(1, 100) i
    """)
    backend.convert_columns("rollups", "ids", "wide")
    db = backend.db
    hashes = "hll_hash_bigint(1) || hll_hash_text('bob') || hll_hash_boolean(TRUE)"

    # hll_add
    db.execute(f'UPDATE "rollups" SET "ids" = COALESCE("ids", hll_empty()) || {hashes}')
    db.execute(f'UPDATE "rollups" SET "wide" = COALESCE("wide", hll_empty()) || {hashes}')
    # hll_agg and hll_generate return values that the client writes back as text.
    rows = db.fetch_all('SELECT day, hll_add_agg(hll_hash_any("events"."visitor")) AS hll_agg FROM events GROUP BY day')
    for day, value in [*rows, (5, db.fetch_scalar(f"SELECT hll_empty() || {hashes}"))]:
        insert = f"""INSERT INTO "rollups" ("day", "ids") VALUES ({day}, '{value}')"""
        if backend.name == "bridge":
            # No cast applies to an untyped literal, so the sketch's input function gets postgresql-hll's bytes.
            assert "postgresql-hll value" in db.expect_error(insert)["message_hint"]
            insert = insert.replace("')", "'::hll)")
        db.execute(insert)
    # hll_upsert
    for day in (1, 6):
        db.execute(f"""
            INSERT INTO "rollups" ("day", "ids") VALUES ({day}, hll_empty() || hll_hash_text('eve'))
            ON CONFLICT ("day") DO UPDATE SET "ids" = COALESCE("rollups"."ids", hll_empty()) || hll_hash_text('eve')
        """)
    # hll_count and hll_union
    counts = db.fetch_all('SELECT hll_cardinality("ids"), hll_cardinality("wide") FROM "rollups" ORDER BY day')
    assert counts == [(5, 3), (3, 3), (5, 0), (5, 0), (3, 0), (1, 0)]
    total = 'SELECT hll_cardinality(hll_union_agg("rollups"."ids")) AS hll_count FROM "rollups"'
    assert db.fetch_scalar(total) == 14
    assert db.fetch_scalar(f"{total} WHERE day = 9") is None
    union = db.fetch_scalar('SELECT hll_union_agg("rollups"."ids") AS hll_union FROM "rollups"')
    db.execute('UPDATE "rollups" SET "ids" = %s WHERE day = 6', union)
    assert db.fetch_scalar(f"{total} WHERE day = 6") == 14


@pytest.mark.parametrize("key", ['"orders".buyer', 'md5("orders".buyer::text)::uuid'])
def test_cube_statements(backend: Backend, key: str) -> None:
    source = 'FROM orders AS "orders"'
    rollup = f'SELECT "orders".shop "orders__shop", hll_add_agg(hll_hash_any({key})) "orders__buyers" {source}'
    backend.db.execute(f"""
        CREATE TABLE orders AS SELECT i % 5 AS shop, i % 100 AS buyer FROM generate_series(1, 1000) i;
        CREATE TABLE first_partition AS {rollup} WHERE buyer < 60 GROUP BY 1
    """)
    backend.convert_columns("first_partition", "orders__buyers")
    db = backend.db

    count = f'round(hll_cardinality(hll_add_agg(hll_hash_any({key})))) "orders__buyers"'
    assert db.fetch_scalar(f"SELECT {count} {source}") == 100
    assert db.fetch_scalar(f"SELECT {count} {source} WHERE shop = %s", 9) is None
    assert db.fetch_all(f"SELECT shop, {count} {source} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2") == [(0, 20), (1, 20)]

    db.execute(f"CREATE TABLE second_partition AS {rollup} WHERE buyer >= 40 GROUP BY 1")
    partitions = "SELECT * FROM first_partition UNION ALL SELECT * FROM second_partition"
    assert (
        db.fetch_scalar(f'SELECT round(hll_cardinality(hll_union_agg("orders__buyers"))) FROM ({partitions}) p') == 100
    )


def test_generated_count_matches_count_of_native_sketches(db: Session) -> None:
    db.execute("""
        CREATE EXTENSION pg_sketch_hll_compat CASCADE; SET search_path = public, sketch_hll;
        CREATE TABLE orders AS SELECT i % 5 AS shop, i % 100 AS buyer FROM generate_series(1, 1000) i
    """)
    shops = "SELECT hll_agg(buyer) AS buyers FROM orders GROUP BY shop"
    assert db.fetch_scalar(f"SELECT round(hll_cardinality(hll_union_agg(buyers))) FROM ({shops}) shops") == 100
    assert db.fetch_scalar("SELECT round(hll_cardinality(hll_add_agg(hll_hash_any(buyer)))) FROM orders") == 100


@pytest.mark.parametrize("backend", ["compat"], indirect=True)
def test_django_migration_that_creates_hll_does_not_use_companion(backend: Backend) -> None:
    """docs/install.md tells users to replace HllExtension for this reason."""
    if not backend.db.has_extension("hll"):
        with pytest.raises(django.db.DatabaseError, match='extension "hll" is not available'):
            apply_migration(HllExtension())
        return
    apply_migration(HllExtension())
    type_schema = "SELECT typnamespace::regnamespace::text FROM pg_type WHERE oid = 'hll'::regtype"
    assert backend.db.fetch_scalar(type_schema) == "public"
