-- The events and their dimensions, which dashboards.sql and joins.sql read.
CREATE TABLE users AS
SELECT i::bigint AS id, 1 + i % 50 AS tenant_id, (ARRAY['US','US','US','DE','GB','FR','IN','BR','JP','CA'])[1 + i / 7 % 10] AS country,
    (ARRAY['free','free','free','pro','team'])[1 + i / 3 % 5] AS plan, i % 97 = 0 AS is_internal,
    date '2029-10-01' + (i % 180) AS signup_day, 'user' || i || '@example.com' AS email
FROM generate_series(1, 300000) i;
ALTER TABLE users ADD PRIMARY KEY (id);
CREATE TABLE sites AS SELECT i AS id, 'site' || i || '.example.com' AS domain, 'category' || i % 12 AS category FROM generate_series(1, 500) i;
ALTER TABLE sites ADD PRIMARY KEY (id);
CREATE TABLE campaigns AS SELECT i AS id, 'campaign ' || i AS name, (ARRAY['email','search','social','display'])[1 + i % 4] AS channel, i % 3 = 0 AS active FROM generate_series(1, 200) i;
ALTER TABLE campaigns ADD PRIMARY KEY (id);
CREATE TABLE events (id bigint NOT NULL, tenant_id int NOT NULL, ts timestamptz NOT NULL, user_id bigint, anon_id bigint NOT NULL, session_id uuid NOT NULL,
    site_id int NOT NULL, campaign_id int, name text NOT NULL, url text NOT NULL, duration_ms int, revenue numeric(10,2), props jsonb);
INSERT INTO events TABLE generated_events;
CREATE INDEX events_tenant_ts ON events (tenant_id, ts);
CREATE INDEX events_ts_brin ON events USING brin (ts);
CREATE VIEW fct_events AS SELECT e.*, u.country, s.category, c.channel FROM events e
    LEFT JOIN users u ON u.id = e.user_id LEFT JOIN sites s ON s.id = e.site_id LEFT JOIN campaigns c ON c.id = e.campaign_id;
