"""postgresql-hll's spelling of a count under pg_sketch_hll_compat, compared with postgresql-hll and with `hll_agg`."""

from dataclasses import replace
from functools import partial

from bench.measure import Bench, scale_count

ROW_COUNT = scale_count(2_000_000)
# Keys are drawn from 1M values.
KEY_EXPRESSIONS = {
    "bigint": "draw % 1000000",
    "text": "left(md5((draw % 1000000)::text), 10 + draw::int % 1000000 % 23)",
}
HASHED_QUERY = "SELECT hll_add_agg(hll_hash_any(key)) FROM {}"
NATIVE_QUERY = "SELECT hll_agg(key) FROM {}"


def run_benchmarks(bench: Bench) -> None:
    bench.table = "hll_compat"
    # The main database has postgresql-hll, so pg_sketch_hll_compat needs its own database and copy of each table.
    extensions = ("pg_sketch", "pg_sketch_hll", "pg_sketch_hll_compat", "pg_prewarm")
    compat_bench = replace(bench, db=bench.db.cluster.create_database(extensions=extensions))
    compat_bench.db.execute("SET search_path = public, sketch_hll")
    draws = f"SELECT (hashint4(i) & 2147483647)::bigint AS draw FROM generate_series(1, {ROW_COUNT}) i"
    for key_type, expression in KEY_EXPRESSIONS.items():
        table = f"compat_{key_type}_keys"
        for target in (bench, compat_bench):
            target.ensure_table(table, f"SELECT {expression} AS key FROM ({draws}) d")
        compat, native, reference = bench.time_interleaved(
            partial(compat_bench.db.execute, HASHED_QUERY.format(table)),
            partial(compat_bench.db.execute, NATIVE_QUERY.format(table)),
            HASHED_QUERY.format(table),
            rounds=7,
        )
        label = f"`hll_add_agg(hll_hash_any(x))` of {key_type}"
        bench.record_comparison(label, compat, reference)
        bench.record_comparison(label, compat, native, competitor="`hll_agg(x)`")
    compat_bench.db.connection.close()
