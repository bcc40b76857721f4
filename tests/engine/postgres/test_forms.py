"""Pairs of values whose types may differ. Each pair is tried as a value and as a key."""

import psycopg
import pytest

TYPES = """
CREATE TYPE mood AS ENUM ('ok', 'sad');
CREATE DOMAIN amount AS numeric; CREATE DOMAIN amounts AS amount[];
CREATE TYPE spot AS (name char(5), cost numeric, seen timestamp);
CREATE TYPE spot_tz AS (seen timestamptz, name text, cost float8);
CREATE TYPE form AS (answers json, spots spot[]); CREATE TYPE form_b AS (answers jsonb, spots spot_tz[]);
CREATE TYPE span AS RANGE (subtype = float8);
CREATE DOMAIN sheet AS xml; CREATE TYPE filed AS (n int, sheets sheet[]);
CREATE EXTENSION hstore;
"""
UUID = "5d1c7a52-90be-4c3f-8a11-0e6f2b9d4c70"

# The source's type and value, the target's type, a target value that is equal, and one that is not.
PAIRS = [
    ("int2", "7", "int8", "7", "4294967303"),
    ("bool", "t", "int4", "1", "2"),
    ("bool", "t", "text", "t", "false"),
    ("int4", "7", "text", "7.0", "07"),
    ("money", "12.50", "numeric", "12.5", "12.501"),
    ("float8", "-0", "float8", "0", "5e-324"),
    ("float4", "-0", "float4", "0", "1e-45"),
    ("float4", "0.1", "float8", "0.10000000149011612", "0.1000000014901161"),
    ("float4", "Infinity", "float8", "Infinity", "1e300"),
    ("float8", "1e20", "numeric", "100000000000000000000.0", "100000000000000000001"),
    ("float8", "0.30000000000000004", "numeric", "0.30000000000000004", "0.3"),
    ("float4", "123456792", "int8", "123456792", "123456790"),
    ("float8", "1e-7", "text", "1e-07", "1e-08"),
    ("char(4)", "ab", "text", "ab  ", "ab "),
    ("float8", "NaN", "numeric", "NaN", "0"),
    ("float8", "-Infinity", "text", "-Infinity", "Infinity"),
    ("date", "2024-05-01", "timestamptz", "2024-05-01 05:45+05:45", "2024-05-01 00:00:00.000001+00"),
    ("date", "infinity", "timestamp", "infinity", "-infinity"),
    ("time", "10:00", "timetz", "10:00+00", "10:00+01"),
    ("interval", "1 year", "interval", "12 mons", "365 days"),
    ("uuid", UUID, "text", UUID.upper(), UUID.replace("-", "")),
    ("char(4)", "ab", "char(9)", "ab", " ab"),
    ("name", "ab", "varchar", "ab", "ab "),
    ('"char"', "a", "text", "a", "b"),
    ("mood", "ok", "text", "ok", "OK"),
    ("inet", "10.0.0.1", "cidr", "10.0.0.1/32", "10.0.0.0/31"),
    ("inet", "10.0.0.1", "text", "10.0.0.1", "10.0.0.1/8"),
    ("macaddr", "08:00:2b:01:02:03", "macaddr8", "08:00:2b:ff:fe:01:02:03", "08:00:2b:ff:fe:01:02:04"),
    ("bit(3)", "101", "varbit", "101", "1010"),
    ("regclass", "pg_class", "regclass", "pg_catalog.pg_class", "pg_type"),
    ("hstore", "a=>1,b=>2", "hstore", "b=>2,a=>1", "a=>1,b=>NULL"),
    ("tsvector", "a b", "tsvector", "b a", "a:1 b"),
    ("box", "(0,0),(2,2)", "box", "(2,2),(0,0)", "(0,0),(4,1)"),
    ("circle", "<(0,0),1>", "circle", "<(0,0),1.0>", "<(5,5),1>"),
    ("pg_lsn", "1/A", "pg_lsn", "1/0A", "1/B"),
    ("json", r'{"b": "\u0000", "a": 1e2}', "json", r'{"a":100,"b":"\u0000"}', r'{"a":100,"b":""}'),
    ("json", '{"a": 1, "a": 2}', "json", '{"a":1,"a":2}', '{"a": 2}'),
    ("json", "[-0.0, 1e400]", "text", "[0,10e399]", '["0", 1e400]'),
    ("numeric[]", "{1.0,NULL}", "int4[]", "{1,NULL}", "{1}"),
    ("numeric[]", "[0:1][1:1]={{1.0},{2}}", "amounts", "[0:1][1:1]={{1},{2.00}}", "{{1},{2}}"),
    ("numeric[]", "{}", "numeric[]", "{}", None),
    ("char(3)[]", "{a,NULL}", "text[]", "{a,NULL}", '{a,"NULL"}'),
    ("mood[]", "{ok}", "varchar[]", "{ok}", "{sad}"),
    ("timestamp[]", '{"2024-01-01 00:00"}', "timestamptz[]", '{"2024-01-01 01:00+01"}', '{"2024-01-01 00:00+01"}'),
    ("json[]", '{"null","[1.0]"}', "jsonb[]", '{"null","[1]"}', '{NULL,"[1]"}'),
    ("int4range", "[1,3]", "int8range", "[1,4)", "[1,3)"),
    ("numrange", "[1.0,)", "span", "[1,)", "(1,)"),
    ("numrange", "empty", "numrange", "(1,1)", "(,)"),
    ("tsrange", "[2024-01-01,infinity)", "tstzrange", '["2024-01-01 00:00+00",infinity)', '["2024-01-01 00:00+00",)'),
    ("spot", "(a,1.50,2024-01-01)", "spot_tz", '("2024-01-01 00:00+00",a,1.5)', '("2024-01-01 00:00+00",a,)'),
    ("spot", "(,,)", "spot", "(,,)", None),
    ("form", '("[1.0 ]","{""(a,2.0,)""}")', "form_b", '([1],"{""(,a,2)""}")', '([1],"{""(,a,3)""}")'),
    ("xml", '<?xml version="1.0" encoding="UTF-8"?>\n\n<a/>', "sheet", "<a/>", "<a />"),
    ("xml", "<?xml version='1.1' encoding='UTF-8'?><a/>", "xml", '<?xml version="1.1"?><a/>', "<a/>"),
    ("xml", '<?xml version="1.0" standalone="no"?><a/>', "text", "<?xml version='1.0' standalone='no' ?><a/>", "<a/>"),
    ("xml", '<?xml version="1.0"?>', "xml", "", None),
    ("varchar", '<?xml version="1.0"?>\n<a/>', "xml", "<a/>", "<a/>\n"),
    ("xml", "<a/>", "text", "<a/>", "<a"),
    ("xml[]", '{"\n\n<a/>",NULL}', "text[]", """{"<?xml version='1.0'?><a/>",NULL}""", '{<a/>,""}'),
    ("filed", '(1,"{""\n\n<a/>""}")', "filed", "(1,{<a/>})", "(1,{<b/>})"),
    ("int4[]", "{1}", "text", "{1}", "1"),
]


def literal(value):
    return "NULL" if value is None else f"$${value}$$"


def check_pairs(dbs, pairs, strategy="default"):
    """Row 1 is equal and row 2 is not. As keys, the equal pair is one key and the unequal value is another."""
    source, target, entries, expected = [], [], [], []
    for n, (source_type, value, target_type, equal, unequal) in enumerate(pairs):
        table = "CREATE TABLE t{} (id int, x {}); INSERT INTO t{} VALUES (1, {}), (2, {});"
        source.append(table.format(n, source_type, n, literal(value), literal(value)))
        target.append(table.format(n, target_type, n, literal(equal), literal(unequal)))
        entries += [
            {"source_table": f"t{n}", "key_columns": "id"},
            {"source_table": f"t{n}", "key_columns": "x", "source_where": "id = 1", "exclude_columns": "id"},
        ]
        expected += [{"same": 1, "value_mismatch": 1}, {"same": 1, "only_in_target": 1}]
    tables = dbs.load(TYPES, "".join(source), "".join(target)).audit(*entries, strategy=strategy).summary["tables"]
    found = [
        table["error"] or {status: n for status, n in table["counts"].items() if n and not status.endswith("_rows")}
        for table in tables
    ]
    assert [(pairs[n // 2], one) for n, one in enumerate(found) if one != expected[n]] == []
    assert len(found) == len(expected)


@pytest.mark.parametrize("strategy", ["default", "sha256"])
def test_pairs(dbs, strategy):
    check_pairs(dbs, PAIRS, strategy)


def test_pairs_between_versions(make_databases, versions):
    check_pairs(make_databases(versions), PAIRS)


def test_pairs_between_encodings(make_databases):
    accents = [("text[]", "{é}", "text[]", "{é}", "{e}"), ("jsonb", '{"é":1,"ab":2}', "jsonb", '{"ab":2,"é":1}', "{}")]
    check_pairs(make_databases(options=("ENCODING 'LATIN1' TEMPLATE template0", "")), PAIRS + accents)


def test_multiranges(make_databases):
    pairs = [("nummultirange", "{[1.0,2),[5,6)}", "int4multirange", "{[5,5],[1,1]}", "{[1,2)}")]
    check_pairs(make_databases((18, 18)), pairs)


def test_every_built_in_type_can_be_a_value_and_a_key(make_databases):
    dbs = make_databases((18, 18)).load(
        """
        DO $$ BEGIN EXECUTE (
            SELECT format('CREATE TABLE t (id int PRIMARY KEY, %s)',
                          string_agg(format('%I %s', typname, t.oid::regtype), ','))
            FROM pg_type t WHERE typtype IN ('b', 'r', 'm') AND typnamespace = 'pg_catalog'::regnamespace
            AND typelem NOT IN (SELECT oid FROM pg_type WHERE typtype IN ('p', 'c')));
        END $$; INSERT INTO t VALUES (1)""",
        source="INSERT INTO t VALUES (2)",
    )
    keyed, keyless = dbs.audit(), dbs.audit({"source_table": "t", "exclude_columns": "id"})
    assert len(keyed.table.rows.method.columns) > 150
    assert keyed.counts == keyless.counts == {"same": 1, "only_in_source": 1}


DOCUMENTS = [
    declaration + gap + "<a>é</a>\n"
    for declaration in (
        "",
        '<?xml version="1.0" encoding="UTF-8"?>',
        "<?xml\nversion = '1.1'  encoding='latin1' ?>",
        "<?xml version='1.0' encoding='UTF-8' standalone='yes'?>",
        '<?xml-stylesheet href="a"?>',
    )
    for gap in ("", "\n", "\n\n\n", "\r\n", " \n")
]


def test_xml_agrees_with_its_copy_after_any_number_of_dumps(make_databases, versions):
    table = "CREATE TABLE t (id int PRIMARY KEY, x xml, many xml[], one filed, printed {0}, stored {0})"
    dbs = make_databases(versions).load(TYPES, table.format("xml"), table.format("text"))
    rows = f"unnest(ARRAY[{', '.join(map(literal, DOCUMENTS))}]::xml[]) WITH ORDINALITY u (x, id)"
    dbs.source.sql(f"INSERT INTO t SELECT id, x, ARRAY[x], ROW(1, ARRAY[x])::filed, x, x FROM {rows}")
    sender = dbs.source
    for _ in range(3):
        with psycopg.connect(sender.url) as connection, connection.cursor().copy("COPY t TO STDOUT") as copy:
            dump = b"".join(copy)
        dbs.target.sql("TRUNCATE t")
        with psycopg.connect(dbs.target.url) as connection, connection.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write(dump)
        dbs.target.sql(f"UPDATE t SET stored = u.x::text FROM {rows} WHERE u.id = t.id")
        assert dbs.audit().counts == {"same": len(DOCUMENTS)}
        sender = dbs.target
