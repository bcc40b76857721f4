-- Two tables that each device has a slice of, and one that it holds whole. :officers is a device's number, or all 50.
CREATE TABLE districts AS SELECT n AS code, 'District ' || n AS name FROM generate_series(1, 5000) n;
CREATE TABLE surveys AS
SELECT md5(concat(officer, ' ', n))::uuid AS uuid, officer, 'Head ' || n AS head, n % 33 AS ward
FROM generate_series(:officers) officer, generate_series(1, 2000) n;
CREATE TABLE members AS SELECT uuid AS survey, n AS position, officer, 7 * n AS age FROM surveys, generate_series(1, 4) n;
ALTER TABLE districts ADD PRIMARY KEY (code);
ALTER TABLE surveys ADD PRIMARY KEY (uuid);
ALTER TABLE members ADD PRIMARY KEY (survey, position);
CREATE INDEX ON surveys (officer);
CREATE INDEX ON members (officer);
UPDATE surveys SET head = 'Edited' WHERE :edit AND head = 'Head 1' AND officer % 9 = 0;
ANALYZE;
