-- What has happened on the device since the last sync.

-- New forms. The sync job uploads those that are submitted, so three are still on their way.
INSERT INTO inspections
SELECT md5('form' || n)::uuid, 'B-0' || n, 'GKH-02', '2024-03-29', 'Moderate', 100000, n > 4803
FROM generate_series(4801, 4840) n;

-- The same facts, typed another way.
UPDATE inspections SET damage = upper(damage) || ' ' WHERE building IN ('B-00017', 'B-00912');
UPDATE inspections SET visited = to_char(visited::date, 'DD/MM/YYYY') WHERE building = 'B-02304';
UPDATE buildings SET ward = translate(ward, '0123456789', '०१२३४५६७८९') WHERE code LIKE 'B-0010_';
UPDATE officers SET phone = '+977 980-000-0102' WHERE code = 'GKH-02';

-- A real conflict: the building was inspected again, and the central server never heard of it.
UPDATE inspections SET damage = 'Severe', grant_npr = 300000 WHERE building = 'B-00742';

-- Three payments of one day never reached the device.
DELETE FROM finance.payments WHERE id IN (3000, 3002, 3004);
