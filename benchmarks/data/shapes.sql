-- Other shapes of table. On the target, where :edit is true, 50 rows of each are changed.
CREATE TABLE uuid_key (id uuid PRIMARY KEY, n int, owner text, created timestamptz, balance numeric(14, 4));
INSERT INTO uuid_key
SELECT md5('u' || n)::uuid, n, 'owner ' || n % 5003, timestamptz '2023-01-01 00:00+00' + n * interval '7.3 s', n * 0.37
FROM generate_series(1, :rows) n;

CREATE TABLE text_key (id text PRIMARY KEY, n int, street text, floors smallint, listed boolean);
INSERT INTO text_key
SELECT 'HH' || substr(md5('t' || n), 1, 14), n, 'street ' || n % 997, n % 5, n % 2 = 0 FROM generate_series(1, :rows) n;

CREATE TABLE documents (id bigint PRIMARY KEY, n int, form jsonb);
INSERT INTO documents
SELECT n, n, jsonb_build_object('walls', md5('w' || n), 'age', n % 90, 'rooms', jsonb_build_array(n % 7, n % 11, 1.5),
                                'owner', jsonb_build_object('name', 'owner ' || n % 5003, 'present', n % 3 = 0))
FROM generate_series(1, :rows) n;

CREATE TABLE arrays (id bigint PRIMARY KEY, n int, readings int[], tags text[], track float8[]);
INSERT INTO arrays
SELECT n, n, ARRAY(SELECT n % 1000 + step FROM generate_series(1, 12) step), ARRAY['tag ' || n % 13, 'tag ' || n % 17],
       ARRAY[n / 7.0, n / 11.0, n / 13.0]::float8[]
FROM generate_series(1, :rows) n;

CREATE TABLE long_text (id bigint PRIMARY KEY, n int, body text);
INSERT INTO long_text
SELECT n, n, (SELECT string_agg(md5(n || '.' || word), ' ') FROM generate_series(1, 150) word)
FROM generate_series(1, :rows / 10) n;

DO $$ BEGIN
    EXECUTE (SELECT format('CREATE TABLE wide AS SELECT n::bigint AS id, n, %s FROM generate_series(1, :rows / 20) n',
        string_agg(format(CASE q % 3 WHEN 0 THEN '''answer '' || (n + %s) %% 9' ELSE '(n + %s) %% 100' END, q)
                   || ' AS q' || q, ', '))
        FROM generate_series(1, 298) q);
END $$;
ALTER TABLE wide ADD PRIMARY KEY (id);

DO $$ DECLARE name text; BEGIN
    FOREACH name IN ARRAY '{uuid_key,text_key,documents,arrays,long_text,wide}'::text[] LOOP
        EXECUTE format('UPDATE %1$I SET n = -n WHERE :edit AND n %% ((SELECT count(*) FROM %1$I) / 50) = 0', name);
    END LOOP;
END $$;
