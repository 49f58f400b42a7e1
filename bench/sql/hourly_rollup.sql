-- A table of stored sketches, which is created once for each extension.
CREATE TABLE hourly AS SELECT date_trunc('hour', ts) AS hour, tenant, hll_agg(user_id) AS users FROM visits GROUP BY 1, 2;
