-- For the memory cap: every row differs in most columns, and a side is empty.
CREATE TABLE rewritten (LIKE inspections INCLUDING ALL);
INSERT INTO rewritten
SELECT id, md5(uid::text)::uuid, officer || '.', district || '.', severity || '.', ward + 1, amount + 1, lat + 1, lon + 1,
       visited + 1, updated_at + interval '1 s', NOT verified, note || '.'
FROM inspections;

CREATE TABLE emptied (LIKE inspections INCLUDING ALL);
