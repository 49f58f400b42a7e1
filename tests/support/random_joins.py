"""Tables that have a join key of each type, and a generator of aggregate queries over random join trees."""

import random
from dataclasses import dataclass, field

from tests.support.collations import create_case_insensitive_collation
from tests.support.harness import Session

# Each key column's value for the integer n. Values that are equal differ in their bytes, depending on `id`.
KEY_COLUMNS = {
    "dense_int2": "n::int2",
    "dense_int4": "n",
    "dense_int8": "n::int8",
    "negative_int2": "(-n)::int2",
    "negative_int8": "-n::int8",
    "sparse_int4": "hashint4(n)",
    # For an odd n, only the low 32 bits equal those of sparse_int4.
    "sparse_int8": "hashint4(n) + (n % 2) * 4294967296",
    "extreme_int4": "CASE n % 2 WHEN 0 THEN 2147483647 - n / 2 ELSE -2147483648 + n / 2 END",
    "extreme_int8": "CASE n % 2 WHEN 0 THEN 9223372036854775807 - n / 2 ELSE -9223372036854775808 + n / 2 END",
    "highest_int8": "9223372036854775807 - n",
    "lowest_int8": "-9223372036854775808 + n",
    "short_text": "CASE n WHEN 0 THEN '' ELSE n::text END",
    "short_varchar": "n::varchar",
    "long_text": "repeat('é', CASE n % 101 WHEN 0 THEN 3000 ELSE n % 80 END) || n",
    "narrow_char": "n::char(5)",
    "wide_char": "n::char(9)",
    "caseless_text": "(CASE id % 2 WHEN 0 THEN 'key' ELSE 'KEY' END || n) COLLATE case_insensitive",
    "uuid_key": "md5(n::text)::uuid",
    "day": "CASE n WHEN 1 THEN 'infinity' WHEN 2 THEN '-infinity' ELSE date '1999-12-01' + n END",
    "ts": "CASE n WHEN 1 THEN 'infinity' ELSE timestamptz '1999-12-01' + n * interval '1 day' + id % 2 * interval '9 h' END",
    "numeric_key": "CASE n WHEN 1 THEN 'NaN' ELSE round(n / 4.0, 2 + id % 3) END",
    "float4_key": "(n / 8.0)::float4",
    "float8_key": "CASE n WHEN 0 THEN 0::float8 * (id % 2 - 0.5) WHEN 1 THEN 'NaN' ELSE n / 8.0 END",
}
OTHER_COLUMNS = {
    "parent_id": "n * 7 % 90",
    "category": "id % 7",
    "label": "'label ' || id % 5",
    "amount": "(id % 1000 / 4.0)::numeric(8, 2)",
    # Compressed, out of line, and short.
    "payload": """CASE id % 211 WHEN 3 THEN repeat(id::text, 5000)
        WHEN 5 THEN (SELECT string_agg(md5((id + i)::text), '') FROM generate_series(1, 200) i) ELSE 'p' || id % 50 END""",
    "users": "(SELECT hll_agg(id * 3 + i) FROM generate_series(0, CASE id % 499 WHEN 7 THEN 3000 ELSE id % 4 END) i)",
}
# Each table's row count, and its n for the row number `id`.
TABLES = {
    "facts": (5000, "CASE WHEN id % 3 = 0 THEN id / 3 % 60 ELSE id * 7 % 2500 END"),
    "small_unique": (50, "id"),
    "small_duplicated": (120, "id % 45 * 2"),
    "large_unique": (2000, "id * 3 % 2003"),
    "large_duplicated": (3000, "id / 2 + id % 5 * 300"),
    "empty": (0, "id"),
}
FACT_TABLES = ["facts"] * 3 + ["partitioned_facts"]
DIMENSION_TABLES = [*(name for name in TABLES if name.startswith(("small", "large"))), "partitioned_dimension"]

# The columns of each group can be compared with each other.
COMPARABLE_KEYS = [
    ("dense_int2", "dense_int4", "dense_int8"),
    ("dense_int2", "dense_int4", "dense_int8", "parent_id"),
    ("negative_int2", "negative_int8"),
    ("sparse_int4", "sparse_int8"),
    ("short_text", "short_varchar"),
    ("narrow_char", "wide_char"),
    ("float4_key", "float8_key"),
    ("day", "ts::date"),
    ("dense_int4 + 1", "dense_int8"),
    *((name,) for name in KEY_COLUMNS if name.startswith(("extreme", "highest", "lowest"))),
    *((name,) for name in ("long_text", "caseless_text", "uuid_key", "day", "ts", "numeric_key", "float8_key")),
]
# In the templates below, {0} and {1} are table aliases.
CONDITIONS = [
    *("{0}.category < 5", "{0}.label <> 'label 1'", "{0}.id % 3 > 0", "{0}.payload LIKE 'p%'"),
    *("coalesce({0}.category, 1) <> 2", "({0}.id IS NULL OR {0}.amount > 5)", "{0}.id > (SELECT 9)"),
    *("{0}.category <= {1}.category", "({0}.id + {1}.id) % 3 > 0", "({0}.category = 1 OR {1}.label > 'label 1')"),
    "{0}.label IS DISTINCT FROM {1}.label",
]
GROUP_KEYS = [
    *("{0}.category", "{0}.label", "{0}.dense_int4", "{0}.ts::date", "{0}.id IS NULL", "{0}.payload", "{0}.amount"),
    *("coalesce({0}.label, 'none')", "{0}.category + {1}.category", "{0}.label || {1}.category"),
]
SKETCH_AGGREGATES = [
    *("hll_agg({0}.id)", "hll_count({0}.dense_int8)", "hll_agg({0}.payload)", "hll_agg({0}.uuid_key, 6)"),
    *("hll_agg(coalesce({0}.id, -{1}.id))", "hll_agg({0}.id) FILTER (WHERE {1}.category > 2)"),
    *("hll_merge_agg({0}.users)", "bloom_agg({0}.long_text)"),
    # These distinguish keys that are equal but not identical.
    *("hll_agg({0}.numeric_key::text)", 'hll_agg({0}.caseless_text COLLATE "C")', "hll_agg({0}.float8_key::text)"),
]
OTHER_AGGREGATES = [
    *("sum({0}.amount)", "avg({0}.id)", "min({0}.ts)::text", "max({0}.label)", "sum({0}.id::int8 * {1}.id)"),
    *("bool_or({0}.id > {1}.id)", "sum(length({0}.payload))", "count(DISTINCT {0}.category)"),
]


def create_join_tables(db: Session) -> None:
    create_case_insensitive_collation(db)
    db.execute("SELECT setseed(0.5)")
    columns = ", ".join(
        f"CASE WHEN random() > 0.05 THEN {value} END AS {name}" for name, value in (KEY_COLUMNS | OTHER_COLUMNS).items()
    )
    for table, (row_count, key_number) in TABLES.items():
        rows = f"SELECT id, {key_number} AS n FROM generate_series(0, {row_count - 1}) id"
        db.execute(f"CREATE TABLE {table} AS SELECT id, {columns} FROM ({rows}) numbers")
    for table in ("small_unique", "large_unique"):
        for column in ("dense_int4", "sparse_int8", "short_text", "uuid_key"):
            db.execute(f"ALTER TABLE {table} ADD UNIQUE ({column})")
    for table, source in (("partitioned_facts", "facts"), ("partitioned_dimension", "large_duplicated")):
        db.execute(f"""
            CREATE TABLE {table} (LIKE {source}) PARTITION BY RANGE (dense_int4);
            CREATE TABLE {table}_low PARTITION OF {table} FOR VALUES FROM (MINVALUE) TO (700);
            CREATE TABLE {table}_rest AS SELECT {", ".join(reversed(KEY_COLUMNS | OTHER_COLUMNS))}, id FROM empty;
            ALTER TABLE {table} ATTACH PARTITION {table}_rest DEFAULT;
            INSERT INTO {table} TABLE {source}
        """)
    db.execute("SET default_statistics_target = 10; ANALYZE; RESET default_statistics_target")


@dataclass
class JoinQueryBuilder:
    """Builds one query. Each dimension joins to any earlier table, which gives both stars and snowflakes."""

    rng: random.Random
    # The aliases that the select list can refer to.
    aliases: list[str] = field(default_factory=lambda: ["f"])
    conditions: list[str] = field(default_factory=lambda: ["true"])

    def build_query(self) -> str:
        from_clause = f"{self.choose_table(FACT_TABLES)} f"
        for index in range(self.rng.choice([1, 1, 2, 2, 3])):
            if self.rng.random() < 0.3:
                self.conditions.append(self.build_subquery_condition(f"s{index}"))
            else:
                from_clause += self.build_join(f"d{index}")
        self.conditions += self.fill_templates(CONDITIONS, self.rng.choice([0, 0, 1]))
        group_keys = self.fill_templates(GROUP_KEYS, self.rng.randrange(3))
        outputs = [
            # The driver cannot convert an infinite date.
            *(f"({key})::text" for key in group_keys),
            *self.fill_templates(SKETCH_AGGREGATES, self.rng.randint(1, 2)),
            *self.fill_templates(OTHER_AGGREGATES, self.rng.randrange(3)),
            "count(*)",
            f"sum({self.rng.choice(self.aliases)}.id)",
        ]
        grouping = self.rng.choice(["{}"] * 7 + ["ROLLUP ({})"]).format(", ".join(group_keys)) if group_keys else "()"
        where = " AND ".join(self.conditions)
        return f"SELECT {', '.join(outputs)} FROM {from_clause} WHERE {where} GROUP BY {grouping}"

    def fill_templates(self, templates: list[str], count: int) -> list[str]:
        return [
            template.format(*self.rng.choices(self.aliases, k=2)) for template in self.rng.sample(templates, k=count)
        ]

    def choose_table(self, tables: list[str]) -> str:
        table = self.rng.choice(tables)
        # The planner cannot tell that the first subquery is empty.
        variants = [f"(SELECT * FROM {table} WHERE id + 1 < 0)", "empty", f"(SELECT * FROM {table} WHERE category > 1)"]
        return self.rng.choices([table, *variants], weights=[40, 1, 1, 6])[0]

    def choose_keys(self, left_alias: str, right_alias: str) -> list[tuple[str, str]]:
        groups = self.rng.sample(COMPARABLE_KEYS, k=self.rng.choice([1, 1, 1, 2, 3]))
        return [(f"{left_alias}.{self.rng.choice(keys)}", f"{right_alias}.{self.rng.choice(keys)}") for keys in groups]

    def build_join_condition(self, left_alias: str, right_alias: str) -> str:
        clauses = [f"{left} = {right}" for left, right in self.choose_keys(left_alias, right_alias)]
        if self.rng.random() < 0.4:
            clauses.append(self.rng.choice(CONDITIONS).format(*self.rng.sample([left_alias, right_alias], k=2)))
        return " AND ".join(clauses)

    def choose_join_type(self) -> str:
        return self.rng.choice(["INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL"])

    def build_join(self, alias: str) -> str:
        condition = self.build_join_condition(self.rng.choice(self.aliases), alias)
        table = f"{self.choose_table(DIMENSION_TABLES)} {alias}"
        self.aliases.append(alias)
        if self.rng.random() < 0.15:
            parent = f"{alias}_parent"
            parent_condition = self.build_join_condition(alias, parent)
            table = f"({table} {self.choose_join_type()} JOIN small_unique {parent} ON {parent_condition})"
            self.aliases.append(parent)
        return f" {self.choose_join_type()} JOIN {table} ON {condition}"

    def build_subquery_condition(self, alias: str) -> str:
        table, outer_alias = f"{self.choose_table(DIMENSION_TABLES)} {alias}", self.rng.choice(self.aliases)
        operator = self.rng.choice(["EXISTS", "NOT EXISTS", "IN"])
        if operator == "IN":
            outer_keys, inner_keys = map(", ".join, zip(*self.choose_keys(outer_alias, alias), strict=True))
            return f"({outer_keys}) IN (SELECT {inner_keys} FROM {table})"
        return f"{operator} (SELECT FROM {table} WHERE {self.build_join_condition(outer_alias, alias)})"
