-- The tables and views that dashboards.sql reads besides those of star_schema.sql.
CREATE TABLE app_events AS SELECT id, tenant_id, ts, user_id, name FROM events WHERE id % 4 = 0;
CREATE VIEW stg_events AS SELECT id, tenant_id, ts, ts::date AS day, coalesce(user_id, anon_id) AS person_id, user_id, name, props->>'plan' AS plan FROM events WHERE name <> 'heartbeat';
CREATE VIEW secure_events WITH (security_barrier) AS SELECT * FROM events WHERE tenant_id <= 25;
-- Times in random order, uuid and text group keys, and NULLs in the counted column, which follows variable-width columns.
CREATE TABLE visits (url text, tenant uuid, browser text, ts timestamptz, score float8, user_id bigint);
INSERT INTO visits
SELECT repeat('/page', 1 + i % 9), md5(floor(random() * 200)::text)::uuid, 'browser ' || nullif(floor(random() * 13), 0),
    timestamptz '2030-01-01 00:00Z' + random() * interval '30 days', random(), CASE WHEN random() < 0.9 THEN (random() * 1e6)::bigint END
FROM generate_series(1, {rows}) i;
