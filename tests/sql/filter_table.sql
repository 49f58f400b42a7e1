SELECT bloom_table_create('seen', bloom_standard(1e5)), bloom_table_create('counted', bloom_counting(1e5)),
    bloom_table_create('growing', bloom_scalable()), bloom_table_create('sized', bloom_sized(1e6, 7)),
    bloom_table_create('recent', ttl_filter_new('1 hour'), 1e5);
CREATE VIEW tables AS SELECT unnest('{seen,counted,growing,sized,recent}'::regclass[]) AS t;
SELECT t, bloom_table_contains(t, 1) AS before, bloom_table_insert(t, 1) AS first, bloom_table_insert(t, 1.0) AS again,
    bloom_table_contains(t, '1') AS after, bloom_table_insert(t, NULL::int) AS null_value,
    bloom_table_insert_all(t, '{3,1,NULL,2,3}'::int[]) AS batch
FROM tables;
SELECT bloom_table_insert_all('seen', '{}'::int[]) AS empty, bloom_table_insert_all('seen', '[0:1][1:2]={{1,7},{8,2}}'::int[]) AS shaped;

-- At capacity, each table meets its overall target false-positive rate. Fingerprints get their final width only when a
-- later transaction compacts them.
DO $$BEGIN FOR start IN 1..100000 BY 1000 LOOP
    PERFORM bloom_table_insert_all(t, ARRAY(SELECT generate_series(start, start + 999))) FROM tables;
    COMMIT;
END LOOP; END$$;
SELECT t, (SELECT count(*) FROM generate_series(1, 100000, 7) i WHERE NOT bloom_table_contains(t, i)) AS missed,
    (SELECT count(*) FROM generate_series(-20000, -1) i WHERE bloom_table_contains(t, i)) AS false_positives,
    round(20000 * (s ->> 'fp_rate')::float8) AS expected, s - 'fp_rate' - 'bytes' - 'rows' AS stats,
    (s -> 'rows')::int BETWEEN 16 + 256 AND 400 AS has_two_levels
FROM tables, bloom_table_stats(t) s;
SELECT bloom_table_insert_all('seen', ARRAY(SELECT generate_series(1, 200000)));

-- Inserting a present key writes nothing, and a batch writes per node, not per key.
CREATE TABLE writes (slot int, node int);
CREATE FUNCTION record_write() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO writes VALUES (NEW.slot, NEW.node); RETURN NEW; END';
CREATE TRIGGER record BEFORE INSERT OR UPDATE ON seen FOR EACH ROW EXECUTE FUNCTION record_write();
SELECT bloom_table_insert('seen', 5);
SELECT count(*) AS writes FROM writes;
BEGIN;
SELECT bloom_table_grow('seen', 2e5);
SELECT cardinality(bloom_table_insert_all('seen', ARRAY(SELECT generate_series(200001, 210000))));
SELECT count(*) AS writes, count(DISTINCT (slot, node)) AS nodes FROM writes;
ROLLBACK;
SELECT bloom_table_contains('seen', 200001) AS after_rollback;
CREATE OR REPLACE FUNCTION record_write() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
SELECT bloom_table_insert('seen', 200001);
DROP TRIGGER record ON seen;

-- Removal and expiry.
SELECT t, bloom_table_remove(t, 50) AS removed, bloom_table_remove(t, 50) AS again, bloom_table_contains(t, 50) AS there
FROM unnest('{counted,recent}'::regclass[]) t;
SELECT bloom_table_remove('seen', 50);
SELECT bloom_table_insert(bloom_table_create('brief', ttl_filter_new('50 ms'), 10), 'a') AS first;
SELECT pg_sleep(0.07);
SELECT bloom_table_contains('brief', 'a') AS there, bloom_table_insert('brief', 'a') AS new_again;

-- The first key sets the class, even for partitions that have no row.
SELECT bloom_table_insert(bloom_table_create('huge', bloom_standard(1e9)), 'alice');
SELECT bloom_table_stats('huge') -> 'rows' AS rows, bloom_table_stats('huge') -> 'slots' AS slots;
SELECT bloom_table_insert('huge', 42);
SELECT bloom_table_contains('huge', 42);

-- A table name is never parsed as SQL, and a cached plan resolves the name again.
CREATE SCHEMA "Odd schema";
SELECT t, bloom_table_insert(t, 1), bloom_table_insert(t, 2)
FROM unnest(ARRAY['MixedCase', '"Quoted ""name"""', '"x (a int); DROP TABLE seen; --"', '"Odd schema".select', 'pg_temp.scratch', '"a.b.c.d"', '"%s é"']) name,
    bloom_table_create(name, bloom_standard(10)) t;
ALTER TABLE mixedcase RENAME TO renamed;
SELECT bloom_table_create('mixedcase', ttl_filter_new('1 hour'), 10);
SELECT bloom_table_insert('renamed', 3), bloom_table_insert('mixedcase', 4), bloom_table_contains('renamed', 4);
SELECT count(*) FILTER (WHERE bloom_table_insert(bloom_table_create('pg_temp.many' || i, bloom_standard(10)), 1)) FROM generate_series(1, 40) i;
SELECT bloom_table_create('seen', bloom_standard(10));
SELECT bloom_table_create(' ', bloom_standard(10));
SELECT bloom_table_create('nowhere.t', bloom_standard(10));
SELECT bloom_table_create('t', NULL::bloom);
SELECT bloom_table_create('t', ttl_filter_new('1 hour'), 0);

-- The caller's privileges.
CREATE ROLE regress_visitor;
GRANT SELECT ON counted, recent TO regress_visitor;
GRANT SELECT, INSERT, UPDATE ON growing TO regress_visitor;
ALTER TABLE recent ENABLE ROW LEVEL SECURITY;
SET ROLE regress_visitor;
SELECT bloom_table_contains('counted', 1), bloom_table_insert('growing', -5);
SELECT bloom_table_contains('seen', 1);
SELECT bloom_table_insert('counted', 1);
SELECT bloom_table_contains('recent', 1);
RESET ROLE;
DROP OWNED BY regress_visitor;
DROP ROLE regress_visitor;

-- Other tables.
CREATE TABLE lookalike (slot int, filter bytea, slots int, capacity float8, node int, seq bigint, detail bytea, PRIMARY KEY (slot, node, seq));
CREATE TABLE unkeyed (LIKE seen INCLUDING DEFAULTS);
CREATE TABLE shapeless (LIKE seen INCLUDING INDEXES);
DELETE FROM counted WHERE slot < -1;
TRUNCATE sized;
SELECT bloom_table_contains('counted', 1) AS emptied;
SELECT bloom_table_insert('sized', 1);
SELECT bloom_table_insert('writes', 1);
SELECT bloom_table_insert('lookalike', 1);
SELECT bloom_table_contains('unkeyed', 1);
SELECT bloom_table_contains('shapeless', 1);
SELECT bloom_table_stats('tables');
SELECT bloom_table_stats(0);
SET client_min_messages = warning;
DROP TABLE seen, counted, growing, sized, recent, writes, brief, huge, lookalike, unkeyed, shapeless CASCADE;
