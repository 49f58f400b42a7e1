-- Each query is one line, after a comment of the form `name (class): description`.

-- join_sites (equality_joins): By a column of 500 sites
SELECT s.category, hll_count(e.user_id) FROM events e JOIN sites s ON s.id = e.site_id GROUP BY 1;

-- join_users (equality_joins): By a column of 300,000 users, with a condition on them
SELECT u.country, hll_count(e.user_id) FROM events e JOIN users u ON u.id = e.user_id WHERE NOT u.is_internal GROUP BY 1;

-- left_campaigns (equality_joins): A left join to 200 campaigns, on a key that is mostly NULL
SELECT coalesce(c.channel, 'direct'), hll_count(e.user_id) FROM events e LEFT JOIN campaigns c ON c.id = e.campaign_id GROUP BY 1;

-- join_calendar (equality_joins): By the week of a calendar, joined on `ts::date`
SELECT c.week, hll_count(e.user_id) FROM events e JOIN calendar c ON c.day = e.ts::date GROUP BY 1;

-- join_text_key (equality_joins): A text key, 5,000 rows
SELECT section, hll_count(user_id) FROM events JOIN pages USING (url) GROUP BY 1;

-- join_uuid_key (equality_joins): A left join on a uuid key, with a row for each session of the first 600,000 events
SELECT source, hll_count(user_id) FROM events LEFT JOIN sessions USING (session_id) GROUP BY 1;

-- join_dense_key (equality_joins): 500,000 products, on a dense `int` key
SELECT p.brand, hll_count(v.user_id) FROM product_views v JOIN products p ON p.id = v.product_id GROUP BY 1;

-- join_sparse_key (equality_joins): 500,000 products, on a sparse `bigint` key
SELECT p.brand, hll_count(v.user_id) FROM product_views v JOIN products p USING (external_id) GROUP BY 1;

-- star_view (equality_joins): A view with left joins, by columns of two dimensions
SELECT category, channel, hll_count(user_id) FROM fct_events GROUP BY 1, 2;

-- snowflake (equality_joins): By the region of each user's country
SELECT c.region, hll_count(e.user_id) FROM events e JOIN users u ON u.id = e.user_id JOIN countries c ON c.code = u.country GROUP BY 1;

-- cohort_join (equality_joins): Cohorts, with a condition and a group key that use both tables
SELECT date_trunc('month', u.signup_day), (e.ts::date - u.signup_day) / 30, hll_count(e.user_id) FROM events e JOIN users u ON u.id = e.user_id WHERE e.ts >= u.signup_day GROUP BY 1, 2;

-- exists_users (equality_joins): By day, with `EXISTS` on users
SELECT ts::date, hll_count(user_id) FROM events e WHERE EXISTS (SELECT 1 FROM users u WHERE u.id = e.user_id AND u.plan = 'pro') GROUP BY 1;

-- in_sites (equality_joins): By day, with `IN (SELECT …)` on sites
SELECT ts::date, hll_count(user_id) FROM events WHERE site_id IN (SELECT id FROM sites WHERE category = 'category1') GROUP BY 1;

-- not_exists_internal (equality_joins): By day, with `NOT EXISTS` on users
SELECT ts::date, hll_count(user_id) FROM events e WHERE NOT EXISTS (SELECT 1 FROM users u WHERE u.id = e.user_id AND u.is_internal) GROUP BY 1;

-- rolling7_date (rolling_joins): 7 days, on `ts::date`
SELECT c.day, hll_count(e.user_id) FROM calendar c JOIN events e ON e.ts::date BETWEEN c.day - 6 AND c.day GROUP BY 1;

-- rolling7_timestamp (rolling_joins): 7 days, on the timestamp
SELECT c.day, hll_count(e.user_id) FROM calendar c JOIN events e ON e.ts >= c.day - 6 AND e.ts < c.day + 1 GROUP BY 1;

-- rolling28_timestamp (rolling_joins): 28 days, on the timestamp
SELECT c.day, hll_count(e.user_id) FROM calendar c JOIN events e ON e.ts >= c.day - 27 AND e.ts < c.day + 1 GROUP BY 1;

-- probe_join (filter_joins): A Bloom filter
SELECT count(*) FROM events, known WHERE known.f @> user_id;

-- ttl_probe_join (filter_joins): A `ttl_filter`
SELECT count(*) FROM events, recently_known WHERE recently_known.f @> user_id;

-- rolling7_raw (other_joins): A rolling 7 days, for the last 14 days
SELECT c.day, hll_count(e.user_id) FROM calendar c JOIN events e ON e.ts >= c.day - 6 AND e.ts < c.day + 1 WHERE c.day >= '2030-03-18' GROUP BY 1;

-- rolling28_raw (other_joins): A rolling 28 days, for the last 4 days
SELECT c.day, hll_count(e.user_id) FROM calendar c JOIN events e ON e.ts >= c.day - 27 AND e.ts < c.day + 1 WHERE c.day >= '2030-03-28' GROUP BY 1;

-- rolling28_cte (other_joins): A rolling 28 days over a CTE of daily sketches
WITH d AS (SELECT ts::date AS day, hll_agg(user_id) AS u FROM events GROUP BY 1) SELECT c.day, hll_estimate(hll_merge_agg(d.u)) FROM calendar c JOIN d ON d.day BETWEEN c.day - 27 AND c.day GROUP BY 1;

-- rolling28_stored (other_joins): A rolling 28 days over stored sketches, for the last 14 days
SELECT c.day, hll_estimate(hll_merge_agg(d.users)) FROM calendar c JOIN daily d ON d.day BETWEEN c.day - 27 AND c.day WHERE c.day >= '2030-03-18' GROUP BY 1;

-- stored_join_sites (other_joins): Stored sketches, by a column of 500 sites
SELECT s.category, hll_estimate(hll_merge_agg(d.users)) FROM daily d JOIN sites s ON s.id = d.site_id GROUP BY 1;

-- small_join (other_joins): 2,000 events, by a column of 500 sites
SELECT s.category, hll_count(e.user_id) FROM first_events e JOIN sites s ON s.id = e.site_id GROUP BY 1;
