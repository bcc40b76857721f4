-- The office revises a form that the officer has revised too, which makes it a conflict.
UPDATE inspections SET damage = 'Moderate', grant_npr = 150000 WHERE building = 'B-00742';
UPDATE officers SET name = 'सीता गुरुङ' WHERE code = 'GKH-01';
