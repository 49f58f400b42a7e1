-- The tables that joins.sql reads besides those of star_schema.sql.
CREATE TABLE calendar AS SELECT d::date AS day, date_trunc('week', d)::date AS week, extract(isodow FROM d) > 5 AS is_weekend
FROM generate_series(timestamp '2030-01-01', '2030-03-31', '1 day') d;
ALTER TABLE calendar ADD PRIMARY KEY (day);
CREATE TABLE countries (code text PRIMARY KEY, region text);
INSERT INTO countries VALUES ('US', 'Americas'), ('CA', 'Americas'), ('BR', 'Americas'), ('DE', 'Europe'), ('GB', 'Europe'), ('FR', 'Europe'), ('IN', 'Asia'), ('JP', 'Asia');
CREATE TABLE pages AS SELECT url, split_part(url, '/', 2) AS section FROM events GROUP BY 1;
CREATE TABLE sessions AS SELECT session_id, min(campaign_id) % 4 AS source FROM events WHERE id <= {rows} * 0.3 GROUP BY 1;
CREATE TABLE first_events AS SELECT * FROM events WHERE id <= 2000;
-- A dimension with a dense and a sparse key, and a fact table that refers to its rows uniformly at random.
CREATE TABLE products AS
SELECT i AS id, hashint8extended(i, 0) AS external_id, 'brand' || i % 40 AS brand, 'product ' || i AS title FROM generate_series(1, {rows} / 4) i;
ALTER TABLE products ADD PRIMARY KEY (id), ADD UNIQUE (external_id);
CREATE TABLE product_views AS
SELECT id, ts, user_id, session_id, product_id, hashint8extended(product_id, 0) AS external_id, name, url
FROM (SELECT *, 1 + floor(random() * {rows} / 4)::int AS product_id FROM events) e;
CREATE TABLE known AS SELECT bloom_agg(id) AS f FROM users WHERE plan = 'free';
CREATE TABLE recently_known AS SELECT ttl_filter_agg(id, now(), ttl_filter_new('1 day')) AS f FROM users WHERE plan = 'free';
