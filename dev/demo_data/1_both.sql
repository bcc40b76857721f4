-- Building inspections after an earthquake, as both databases held them at the last sync. All of it is made up.
CREATE TABLE officers (code text PRIMARY KEY, name text NOT NULL, phone text);
INSERT INTO officers VALUES
    ('GKH-01', 'Sita Gurung', '9800000101'), ('GKH-02', 'Raju Thapa', '9800000102'),
    ('DHD-01', 'Kiran Tamang', '9800000103'), ('SPK-01', 'Gita Shrestha', '9800000104');

CREATE TABLE buildings (code text PRIMARY KEY, district text NOT NULL, ward text, storeys int, walls text);
INSERT INTO buildings
SELECT 'B-' || lpad(n::text, 5, '0'), (ARRAY['Gorkha', 'Dhading', 'Sindhupalchok'])[1 + n % 3], 1 + n * 7 % 14,
       1 + n * n % 3, (ARRAY['stone in mud', 'brick in cement', 'timber', 'concrete frame'])[1 + n * 5 % 7 % 4]
FROM generate_series(1, 5000) n;

CREATE TABLE inspections (
    form_id uuid PRIMARY KEY,
    building text NOT NULL REFERENCES buildings,
    officer text NOT NULL REFERENCES officers,
    visited text,
    damage text,
    grant_npr numeric(10, 2),
    submitted boolean NOT NULL
);
INSERT INTO inspections
SELECT md5('form' || n)::uuid, 'B-' || lpad(n::text, 5, '0'), (ARRAY['GKH-01', 'DHD-01', 'SPK-01'])[1 + n % 3],
       date '2024-03-13' + n % 16, (ARRAY['Minor', 'Moderate', 'Severe'])[1 + n * 11 % 7 % 3],
       (ARRAY[50000, 100000, 300000])[1 + n * 11 % 7 % 3], true
FROM generate_series(1, 4800) n;

CREATE SCHEMA finance;
CREATE TABLE finance.payments (id int PRIMARY KEY, district text, amount numeric(12, 2), paid_at timestamptz);
INSERT INTO finance.payments
SELECT n, (ARRAY['Gorkha', 'Dolakha'])[1 + n % 2], 500, current_date - n * interval '1 minute'
FROM generate_series(1, 14400) n;
