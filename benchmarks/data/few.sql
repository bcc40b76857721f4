-- About 100 scattered mismatches.
CREATE TABLE few (LIKE inspections INCLUDING ALL);
INSERT INTO few SELECT * FROM inspections;
UPDATE few SET amount = -amount WHERE id % (:rows / 100 + 11) = 0;
