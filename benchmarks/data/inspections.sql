-- The table that the main workloads start from. Each other script adds a variant of it on the target.
CREATE TABLE inspections (
    id bigint PRIMARY KEY, uid uuid, officer text, district text, severity text, ward int, amount numeric(12,2),
    lat float8, lon float8, visited date, updated_at timestamptz, verified boolean, note text
);
INSERT INTO inspections
SELECT i, md5(i::text)::uuid, 'Officer ' || i % 977, 'District ' || i % 77,
       (ARRAY['Minor', 'Moderate', 'Severe'])[1 + i % 3], i % 33, (1 + i * 7919 % 10000000) / 100.0,
       26 + i * 31 % 40000 / 9973.0, 80 + i * 17 % 80000 / 9973.0, date '2024-01-01' + (i % 900)::int,
       timestamptz '2024-01-01 00:00+00' + i * interval '13.000007 s', i % 5 = 0,
       CASE WHEN i % 4 > 0 THEN 'Inspection note ' || md5((i + 1)::text) END
FROM generate_series(1::bigint, :rows) i;
