-- Every row differs, in formatting only: use normalize_casing on severity.
CREATE TABLE cosmetic (LIKE inspections INCLUDING ALL);
INSERT INTO cosmetic
SELECT id, uid, officer, district, upper(severity), ward, amount, lat, lon, visited, updated_at, verified, note
FROM inspections;
