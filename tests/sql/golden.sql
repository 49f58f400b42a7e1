-- The stored bytes, frozen. A difference here means that values which users have stored would be misread.
\pset format unaligned
\pset tuples_only on
SET timezone = 'UTC';
CREATE EXTENSION citext;
CREATE TYPE golden_mood AS ENUM ('happy');

-- A key of each class.
SELECT key FROM unnest(ARRAY[
    hll_insert(NULL, 1), hll_insert(NULL, -1.5), hll_insert(NULL, 1e30), hll_insert(NULL, 0.1::real), hll_insert(NULL, 'NaN'::float8),
    hll_insert(NULL, '-Infinity'::numeric), hll_insert(NULL, ''), hll_insert(NULL, 'é'), hll_insert(NULL, repeat('long', 99)),
    hll_insert(NULL, 'happy'::golden_mood), hll_insert(NULL, '\x00ff'::bytea), hll_insert(NULL, '550e8400-e29b-41d4-a716-446655440000'::uuid),
    hll_insert(NULL, true), hll_insert(NULL, date '2030-01-02'), hll_insert(NULL, timestamp '2030-01-02 03:04:05.6'),
    hll_insert(NULL, timestamptz '2030-01-02 03:04:05.6+01'), hll_insert(NULL, time '03:04:05'), hll_insert(NULL, interval '1 month 2 days 3 s'),
    hll_insert(NULL, inet '192.0.2.1/24'), hll_insert(NULL, inet '2001:db8::1'), hll_insert(NULL, macaddr '08:00:2b:01:02:03'),
    hll_insert(NULL, jsonb '{"a": [1.50, "b", null, true], "cc": {}}'), hll_insert(NULL, citext 'ABC'), hll_insert(NULL, ROW(1, 'a', NULL::date)),
    hll_insert(NULL, '[0:1]={1,NULL}'::int[]), hll_insert(NULL, numrange(1.5, NULL)), hll_insert(NULL, 'empty'::int4range),
    hll_insert(hll_new(11, 'integer'), 1), hll_insert(hll_new(11, 'smallint'), 1), hll_new(11, 'other')
]) key;
CREATE EXTENSION ltree;
CREATE EXTENSION hstore;
SELECT key FROM unnest(ARRAY[
    hll_insert(NULL, '{[1,2),[3,4)}'::int4multirange), hll_insert(NULL, 0::money), hll_insert(NULL, B'101'), hll_insert(NULL, timetz '03:04:05+01'),
    hll_insert(NULL, macaddr8 '08:00:2b:01:02:03:04:05'), hll_insert(NULL, 'a'::"char"), hll_insert(NULL, '1'::xid8), hll_insert(NULL, '0/1'::pg_lsn),
    hll_insert(NULL, 'a.b'::ltree), hll_insert(NULL, 'a=>1, b=>NULL'::hstore), hll_insert(NULL, ROW(1, NULL)),
    hll_insert(hll_new(11, 'real'), '0.1'), hll_insert(hll_new(11, 'float8'), '0.1'), hll_insert(hll_new(11, 'numeric'), '1.50'),
    hll_insert(hll_new(11, 'char'), 'a'::char(2))
]) key;
DROP EXTENSION ltree, hstore;

-- Sketches: tokens, planes in each coding, registers; and their estimates.
SELECT s, hll_import(hll_export(s), 'bigint'), hll_export(s)
FROM (VALUES (4, 3), (4, 1000), (7, 1000), (10, 140)) t(log2m, n), LATERAL (SELECT hll_agg(i, log2m) AS s FROM generate_series(1, n) i) agg;
SELECT log2m, md5(s::bytea), hll_estimate(s), hll_estimate(s, 'hyperloglog'), hll_estimate(s, 'superloglog'), hll_estimate(s, 'loglog')
FROM unnest('{11,14,20}'::int[]) log2m, LATERAL (SELECT hll_agg(i, log2m) AS s FROM generate_series(1, 200000) i) agg;

-- Filters and maps, empty and not.
SELECT template, (SELECT bloom_agg(i, template) FROM generate_series(1, 9) i)
FROM unnest(ARRAY[
    bloom_standard(9), bloom_standard(9, 0.1, -7, 'degrade', 'int'), bloom_counting(9, 0.2, 3, on_overflow => 'error'),
    bloom_scalable(2, 0.1, 1.5, 9), bloom_sized(61, 2)
]) template;
SELECT bloom_agg(i), ttl_filter_new('1 hour'), ttl_filter_agg(i, timestamptz '2030-01-01' + i * interval '1 s', ttl_filter_new('1 hour')),
    bloom_map_new(), bloom_map_agg(i::text, repeat('é', i / 9 * 130))
FROM generate_series(1, 9) i;
SELECT bloom_standard(1e9, 1e-6), md5(bloom_agg(i, bloom_scalable())::bytea) FROM generate_series(1, 50000) i;

-- The assignment of keys to the rows of a filter table.
SELECT bloom_table_insert_all(bloom_table_create('golden', bloom_standard(1e6)), '{1,2,3}'::int[]);
-- The id of a chain, in the high half of seq, is random. Bytes 14 to 21 of detail identify the writer.
SELECT slot, node, seq & 4294967295 AS position, md5(filter::bytea), slots, capacity,
    overlay(detail PLACING '' FROM 14 FOR 8) AS detail
FROM golden ORDER BY slot, node, seq;
DROP TABLE golden;

-- Filter tables as 0.1.0 dumped them, reduced to the header and one slot, return the same results as in 0.1.0.
CREATE TABLE old_standard (slot integer PRIMARY KEY, filter bloom NOT NULL, slots integer, capacity double precision)
WITH (fillfactor = 65, toast_tuple_target = 4096);
INSERT INTO old_standard VALUES
    (-1, E'\\x42010100000001000007480100000000000000000000000000000000000000003e407b14ae47e17a843f000000000000000000000000', 1, 30),
    (0, E'\\x42010100000001000007480100000000000000000000000000000000000000003e407b14ae47e17a843f000000000000000000000100000048010000070000000000000000480100007800000001601182839174c80085076d0903069e8327a7863142b31c510225c878f3f4898188021042224959a7', NULL, NULL);
CREATE TABLE old_counting (slot integer PRIMARY KEY, filter bloom NOT NULL, slots integer, capacity double precision)
WITH (fillfactor = 65, toast_tuple_target = 4096);
INSERT INTO old_counting VALUES
    (-1, E'\\x420101000000040000078000000000000000000000000000000000000000000024407b14ae47e17a843f000000000000000000000000', 1, 10),
    (0, E'\\x420101000000040000078000000000000000000000000000000000000000000024407b14ae47e17a843f000000000000000000000100000080000000070000000000000000800000003b00000001000001110112101001101000001100011111000000021011010010110102010101020211101201000010013002111000100000000000100201011021110110', NULL, NULL);
CREATE TABLE old_scalable (slot integer PRIMARY KEY, filter bloom NOT NULL, slots integer, capacity double precision)
WITH (fillfactor = 65, toast_tuple_target = 4096);
INSERT INTO old_scalable VALUES
    (-1, E'\\x420101000000010000000000000000000000000000000000000000000000000050407b14ae47e17a843f000000000000004000000000', 256, 100),
    (0, E'\\x420101000000010000000000000000000000000000000000000000000000000050407b14ae47e17a843f000000000000004000000200000080030000090000000000000000c1010000ba01000001001807000009000000000000000078030000e80100008c3a5f1dd5c4facdfb1d45443622196fd4058c4dc5cbc6f57cab94b350a9f1d8e3a19222322a03a382547ae2bcc18d08439d740992581fa4b8b73363a6d5d08aaebad19da42ca384bc5f292583778c7916008d4f74bfbbafab9607527c446d25113ed53c747b9bb415a33288faf174ec11c3822201540d809002a8561091525b22104e3830002151088818100c043022401080a8c45440c4448512028010ac40206108450008803107e4108441b200000310402d0036404998018c080548d06401a59a110482466a0e34000050e100d084887a2001402108328920c02810081250012019aa407040a108d01e130a320a34d22400290040170402101459e02b104468550d00225930d0441122220104638908c22e3140900424003046025c4044022380365020305ed80321d001095af840090802d328101a00d8846985a018180f09002202108a423070a302a0818081186a50', NULL, NULL);
CREATE TABLE old_expiring (slot integer PRIMARY KEY, filter ttl_filter NOT NULL, slots integer, capacity double precision)
WITH (fillfactor = 65, toast_tuple_target = 4096);
INSERT INTO old_expiring VALUES
    (-1, E'\\x5401010000000000a32dd309700000000000', 2, 100),
    (0, E'\\x5401010000000000a32dd309700007000000000000000700000025ec82f00a48909329e13043a4cc3e6a2b29fddb5343a4cc3e6a2b573e9a5d43a4cc3e6a2b0962147c43a4cc3e6a2bf288eb9143a4cc3e6a2b10d219b443a4cc3e6a2b2be5ecbb43a4cc3e6a2b', NULL, NULL);
CREATE VIEW old_tables AS SELECT unnest('{old_standard,old_counting,old_scalable,old_expiring}'::regclass[]) AS t;
SELECT bloom_table_contains('old_standard', 1);
SELECT bloom_table_upgrade(t), bloom_table_upgrade(t) FROM old_tables;
SELECT t, count(*), sum(i) FROM old_tables, generate_series(1, 40000) i WHERE bloom_table_contains(t, i) GROUP BY t ORDER BY t::text;
SELECT t, bloom_table_insert_all(t, '{-7,-7}'::int[]) FROM old_tables;
SELECT bloom_table_remove('old_counting', 1), bloom_table_contains('old_counting', 1);
DROP VIEW old_tables;
DROP TABLE old_standard, old_counting, old_scalable, old_expiring;
DROP EXTENSION citext;
