-- 1,500 equal tables of 100 rows.
DO $$ BEGIN
    FOR n IN 1..1500 LOOP
        EXECUTE format('CREATE TABLE %I (id int PRIMARY KEY, ward int)', 'many_' || n);
        EXECUTE format('INSERT INTO %I SELECT n, n %% 33 FROM generate_series(1, 100) n', 'many_' || n);
    END LOOP;
END $$;
