-- 200 tables of 100 rows, twice over. On the target, where :edit is true, one row of each `edited_` table is changed.
DO $$ DECLARE name text; BEGIN
    FOR name IN SELECT kind || n FROM unnest('{equal_,edited_}'::text[]) kind, generate_series(1, 200) n LOOP
        EXECUTE format('CREATE TABLE %I (id int PRIMARY KEY, officer text, ward int, amount numeric(12, 2), visited date)', name);
        EXECUTE format($sql$INSERT INTO %I SELECT n, 'Officer ' || n, n %% 33, n * 1.25, date '2024-01-01' + n
                            FROM generate_series(1, 100) n$sql$, name);
        EXECUTE format('UPDATE %I SET ward = -1 WHERE id = 50 AND :edit AND %L ^@ ''edited''', name, name);
    END LOOP;
END $$;
