-- An update of the app starts to write in capitals.
UPDATE buildings SET walls = upper(walls) WHERE code BETWEEN 'B-04001' AND 'B-04012';
UPDATE officers SET name = 'सिता गुरुङ ' WHERE code = 'GKH-01';
INSERT INTO inspections VALUES (md5('form4841')::uuid, 'B-04841', 'GKH-02', '2024-04-02', 'Minor', 50000, false);
