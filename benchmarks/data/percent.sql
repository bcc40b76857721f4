-- About 1% mismatches.
CREATE TABLE percent (LIKE inspections INCLUDING ALL);
INSERT INTO percent SELECT * FROM inspections;
UPDATE percent SET severity = 'Destroyed' WHERE id % 101 = 0;
