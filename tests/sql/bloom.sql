-- Each kind contains its keys, and its measured false-positive rate is near the reported rate.
CREATE TABLE filters AS
SELECT name, n, (SELECT bloom_agg(i, template) FROM generate_series(1, n) i) AS f
FROM (VALUES
    ('standard', 10000, bloom_standard(1e4)), ('seeded', 10000, bloom_standard(1e4, seed => 8)),
    ('counting', 10000, bloom_counting(1e4)), ('scalable', 10000, bloom_scalable(10)),
    ('256 by 2', 40, bloom_sized(256, 2)), ('65536 by 4', 8000, bloom_sized(65536, 4)), ('1e7 by 7', 1000000, bloom_sized(1e7, 7))
) t(name, n, template);
INSERT INTO filters SELECT 'fitted', 10000, bloom_agg(i) FROM generate_series(1, 10000) i;
SELECT name, (SELECT count(*) FROM generate_series(1, n) i WHERE NOT f @> i) AS missed,
    (SELECT count(*) FROM generate_series(-100000, -1) i WHERE i <@ f) AS false_positives,
    round(100000 * bloom_fp_rate(f)) AS expected, bloom_estimate(f), length(f::bytea) AS bytes
FROM filters;
SELECT jsonb_pretty(bloom_stats(f) - 'fp_rate' - 'fill') FROM filters WHERE name = 'scalable';
SELECT bloom_stats(bloom_counting(100, 0.001, 3, key_type => 'uuid')), length(bloom_standard(1e8)::bytea) AS template_bytes;
SELECT round(100 * bloom_fp_rate(10, 2, 2)::numeric, 2) AS percent, bloom_optimal_hashes(9586, 1000), bloom_optimal_bits(1000, 0.01);

-- A default filter accepts more keys.
SELECT bloom_stats(g) -> 'stages' AS stages, bloom_fp_rate(g) < 0.01 AS under_target, g @> 1 AND g @> 99999 AS holds_all
FROM filters, bloom_insert_all(f, ARRAY(SELECT generate_series(10001, 99999))) g WHERE name = 'fitted';

-- Keys of common argument types.
SELECT f @> 7 AS integer, f @> 7.0 AS numeric, f @> ' 7 ' AS text, f @> 8 AS absent, (f @> NULL) IS NULL AS null_key
FROM bloom_insert(NULL, 7::smallint) f;
SELECT f @> 'alice' AS literal, 'alice' <@ f AS commuted, f @> 'alice'::char(9) AS padded, f @> 'bob' AS absent
FROM bloom_insert(bloom_standard(10), 'alice') f;
SELECT bloom_insert(bloom_standard(10, key_type => 'bigint'), '42') @> 42 AS typed_by_constructor;
SELECT bloom_insert(NULL, 'alice') @> 42;
SELECT bloom_insert(NULL, 42) @> 'alice';
SELECT vals, bloom_contains_any(f, vals) AS any, bloom_contains_all(f, vals) AS all
FROM bloom_insert_all(NULL, ARRAY[1, 2]) f, (VALUES ('{}'::int[]), ('{1,2}'), ('{1,3}'), ('{3}'), ('{1,NULL}'), ('{3,NULL}')) t(vals);

-- NULL and empty input never erase data.
SELECT bool_and(f || NULL = f AND NULL || f = f AND f || bloom_clear(f) = f AND bloom_scalable() || f = f) AS merges,
    bool_and(bloom_insert(f, NULL::int) = f AND bloom_insert_all(f, '{NULL}'::int[]) = f) AS inserts,
    bool_and(bloom_remove(f, NULL::int) = f) AS removes, bool_and(NOT bloom_clear(f) @> 1) AS cleared
FROM filters;
SELECT bloom_agg(i) = bloom_clear(bloom_insert_all(NULL, '{}'::int[])) AS plain,
    bloom_stats(bloom_agg(i, 0.1)) @> '{"kind": "default", "target_fp_rate": 0.1}' AS with_rate,
    bloom_agg(i, bloom_counting(5)) = bloom_counting(5) AS with_template, bloom_merge_agg(NULL) = bloom_agg(i) AS no_filters
FROM generate_series(1, 0) i;
SELECT bloom_agg(i, bloom_standard(10 * i)) FROM generate_series(1, 2) i;

-- Union and intersection do not modify their arguments.
CREATE TABLE pair AS SELECT bloom_insert_all(t, '{1,2}'::int[]) AS a, bloom_insert_all(t, '{2,3}'::int[]) AS b FROM bloom_standard(100) t;
SELECT i, (a & b) @> i AS in_both, (a || b) @> i AS in_either, a @> i AS in_a, b @> i AS in_b FROM pair, generate_series(1, 4) i;
SELECT a & bloom_clear(a) = bloom_clear(a) AS with_empty FROM pair;
SELECT a || bloom_insert(bloom_standard(1000), 1) FROM pair;
SELECT a || bloom_insert(bloom_standard(100, seed => 1), 1) FROM pair;
SELECT a || bloom_insert(bloom_standard(100), 'x') FROM pair;
SELECT a & bloom_insert(NULL, 1) FROM pair;

-- An intersection has bits that no shared value set, so estimating its cardinality is an error while those bits remain.
SELECT bloom_estimate(a & b) FROM pair;
SELECT bloom_estimate(bloom_insert(a || (a & b), 9)) FROM pair;
SELECT bloom_stats(a & b) -> 'items' AS items, bloom_estimate(bloom_clear(a & b)) AS cleared, (a & b)::text::bloom = b & a AS through_text,
    bloom_estimate(a) + bloom_estimate(b) - bloom_estimate(bloom_merge(a, b, 0.99)) AS as_hinted
FROM pair;

-- With no template, filters merge as sketches do.
CREATE TABLE daily AS SELECT i % 30 AS day, bloom_agg(i % 50021) AS seen FROM generate_series(1, 200000) i GROUP BY 1;
SELECT bloom_estimate(f), bloom_fp_rate(f) < 0.01 AS under_target, f = (SELECT bloom_merge_agg(seen ORDER BY day DESC) FROM daily) AS in_any_order,
    bloom_contains_all(f, ARRAY(SELECT generate_series(0, 50020))) AS holds_all
FROM (SELECT bloom_merge_agg(seen ORDER BY day) AS f FROM daily) merged;
SELECT bloom_estimate(bloom_agg(i) || bloom_agg(i + 100)) FROM generate_series(1, 10000) i;
SELECT bloom_insert(bloom_insert(NULL, 1), 2) = bloom_agg(i) AS from_null FROM generate_series(1, 2) i;
SELECT pg_column_size(f) AS before, pg_column_size(bloom_insert_all(f, ARRAY(SELECT generate_series(5000001, 5010000)))) AS after
FROM (SELECT (SELECT bloom_agg(i) FROM generate_series(1, 100000) i)
    || (SELECT bloom_insert_all(bloom_scalable(10), array_agg(-i)) FROM generate_series(1, 1000) i) AS f) merged;
SELECT bloom_remove(seen, 1) FROM daily;

-- Exceeding the target false-positive rate is an error.
CREATE TABLE days AS SELECT bloom_agg(i, bloom_standard(100)) AS fixed, bloom_agg(i, bloom_scalable(100)) AS scalable FROM generate_series(1, 3000) i GROUP BY i % 30;
SELECT bloom_merge_agg(fixed) FROM days;
SELECT bloom_merge_agg(scalable) FROM days;
SELECT bloom_stats(bloom_merge_agg(scalable, 0.05)) -> 'stages' AS stages FROM days, generate_series(1, 2);
SELECT bloom_agg(i, bloom_standard(100)) FROM generate_series(1, 200) i;
SELECT bloom_agg(i, bloom_scalable(10, max_stages => 2)) FROM generate_series(1, 200) i;
SELECT round(bloom_fp_rate(f)::numeric, 2) AS rate, bloom_contains_all(f, vals) AS kept
FROM (SELECT ARRAY(SELECT generate_series(1, 200)) AS vals) v,
    unnest(ARRAY[bloom_standard(100, when_full => ' Degrade'), bloom_scalable(10, max_stages => 2, when_full => 'degrade')]) t,
    bloom_insert_all(t, vals) f;
SELECT bloom_estimate(bloom_agg(i % 10, bloom_standard(10))) AS repeats_do_not_fill FROM generate_series(1, 10000) i;

-- Counting.
SELECT bloom_occurrences(f, 'a') AS a, bloom_occurrences(bloom_remove(f, 'a'), 'a') AS one_removed, bloom_remove(f, 'z') = f AS absent_removed,
    bloom_remove_all(f, '{a,b,a}'::text[]) = bloom_clear(f) AS all_removed, bloom_occurrences(f || f, 'a') AS merged
FROM bloom_insert_all(bloom_counting(100), '{a,a,b}'::text[]) f;
SELECT bloom_occurrences(f, 0) AS saturated, bloom_contains_all(bloom_remove_all(f, zeros), others) AS none_lost
FROM (SELECT array_fill(0, '{300}') AS zeros, ARRAY(SELECT generate_series(1, 99)) AS others) v,
    bloom_insert_all(bloom_counting(100), zeros || others) f;
SELECT bloom_agg(0, bloom_counting(100, counter_bits => 2, on_overflow => 'error')) FROM generate_series(1, 4);
SELECT bloom_remove(a, 1) FROM pair;
SELECT bloom_occurrences(bloom_scalable(), 1);

-- Invalid sizes and bytes.
SELECT bloom_standard(0.01, 1000000);
SELECT bloom_standard(100, 1);
SELECT bloom_standard('NaN');
SELECT bloom_standard(NULL);
SELECT bloom_standard(1e14);
SELECT bloom_insert(bloom_standard(1e9), 1);
SELECT bloom_insert(bloom_sized(2 ^ 32, 3), 1);
SELECT bloom_sized(100, 0);
SELECT bloom_counting(100, counter_bits => 9);
SELECT bloom_scalable(growth => 0.5);
SELECT bloom_standard(100, when_full => 'grow');
SELECT bloom_standard(100, key_type => 'point');
SELECT '\xdeadbeef'::bytea::bloom;
SELECT substr(a::bytea, 1, 100)::bloom FROM pair;
SELECT set_byte(a::bytea, 100, 255)::bloom FROM pair;
SELECT bool_and(f::text::bloom = f) AS through_text, count(DISTINCT f) FROM filters;

-- The resolution of built-in operators is unchanged.
SELECT ARRAY[1] <@ '{1,2}' AS a, '{1,2}' @> ARRAY[1] AS b, '{"a":1}'::jsonb @> '{}' AS c, '{}' <@ '{"a":1}'::jsonb AS d,
    3 <@ int4range(1, 5) AS e, int4range(2, 3) <@ '[1,5)' AS f, 'a' || 'b' AS g, 6 & '3' AS h, '{"a":1}'::jsonb -> 'a' AS i;
DROP TABLE filters, pair, daily, days;
