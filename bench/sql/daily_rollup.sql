-- A table of stored sketches, which is created once for each extension.
CREATE TABLE daily AS SELECT ts::date AS day, site_id, hll_agg(user_id) AS users FROM events GROUP BY 1, 2;
ALTER TABLE daily ADD PRIMARY KEY (day, site_id);
