import unicodedata

import pytest


def pairs(audited):
    return [(table["source_table"], table["target_table"]) for table in audited.summary["tables"]]


def test_patterns_match_tables_and_partition_roots(dbs):
    dbs.load("""
        CREATE TABLE plain (id int); CREATE TABLE tmp_1 (id int); CREATE VIEW a_view AS SELECT 1 AS id;
        CREATE TABLE root (id int) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF root DEFAULT;
        CREATE EXTENSION citext; CREATE TABLE owned (id int); ALTER EXTENSION citext ADD TABLE owned;
        CREATE SCHEMA other; CREATE TABLE other.far (id int)""")
    public = dbs.audit({"source_table": "public.*", "exclude_tables": ["public.tmp_*"]})
    assert [source for source, _ in pairs(public)] == ["public.plain", "public.root"]
    everything = dbs.audit({"source_table": "*.*", "exclude_tables": "tmp_?"})
    assert [source for source, _ in pairs(everything)] == ["other.far", "public.plain", "public.root"]
    assert everything.verdict == "pass"


def test_a_named_entry_replaces_a_patterns_match(dbs):
    dbs.load("CREATE TABLE a (id int)", source="CREATE TABLE old (id int)", target="CREATE TABLE new (id int)")
    audited = dbs.audit("public.*", {"source_table": "old", "target_table": "new"})
    assert pairs(audited) == [("public.a", "public.a"), ("public.old", "public.new")]
    assert audited.verdict == "pass"


def test_a_pattern_may_lead_to_another_schema(dbs):
    layout = "CREATE SCHEMA {0}; CREATE TABLE {0}.t (id int); CREATE TABLE {0}.tmp (id int)"
    dbs.load(source=layout.format("live"), target=layout.format("copy"))
    audited = dbs.audit({"source_table": "live.*", "target_table": "copy.*", "exclude_tables": ["live.tmp"]})
    assert (pairs(audited), audited.verdict) == ([("live.t", "copy.t")], "pass")


def test_one_sided_tables_of_a_pattern_are_drift(dbs):
    dbs.load("CREATE TABLE a (id int)", source="CREATE TABLE visit (id int)", target="CREATE TABLE visits (id int)")
    audited = dbs.audit("public.*")
    missing, extra = audited.summary["schema"]
    assert (missing["kind"], missing["breaking"], extra["kind"], extra["breaking"]) == (
        "missing_table",
        True,
        "extra_table",
        False,
    )
    assert "renamed to visits" in missing["detail"]
    assert (pairs(audited), audited.verdict) == ([("public.a", "public.a")], "fail")


def test_a_patterns_column_options_apply_where_the_column_exists(dbs):
    dbs.load(
        "CREATE TABLE a (id int PRIMARY KEY, synced int); CREATE TABLE b (code text PRIMARY KEY)",
        source="INSERT INTO a VALUES (1, 1)",
        target="INSERT INTO a VALUES (1, 2)",
    )
    assert dbs.audit({"source_table": "*", "exclude_columns": ["synced"], "key_columns": ["id"]}).verdict == "pass"
    misspelt = dbs.audit({"source_table": "*", "exclude_columns": ["syncd"]})
    assert misspelt.verdict == "error"
    assert "Did you mean 'synced'" in misspelt.report.headline()


def test_a_misspelt_mask_on_a_pattern_exposes_nothing(dbs):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, pin text)",
        "INSERT INTO t VALUES (1, 'a')",
        "INSERT INTO t VALUES (1, 'b')",
    )
    audited = dbs.audit({"source_table": "*", "column_settings": {"pinn": {"mask": True}}})
    assert (audited.verdict, audited.findings) == ("error", [])


def test_one_tables_error_does_not_stop_the_others(dbs):
    dbs.load("CREATE TABLE t (id int); INSERT INTO t VALUES (0)")
    audited = dbs.audit("absent", {"source_table": "t", "where": "1 / id = 1"}, "t", max_connections=1, fail_on="never")
    assert [table.verdict for table in audited.result.tables] == ["error", "error", "pass"]
    assert audited.verdict == "error"


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("Visits", "public.Visits"),
        ('"a.b"', 'public."a.b"'),
        (' PUBLIC . "a*" ', 'public."a*"'),
        (unicodedata.normalize("NFD", "ÉTÉ"), "public.été"),
    ],
)
def test_names_as_they_are_typed(dbs, typed, found):
    dbs.load(";".join(f'CREATE TABLE "{name}" (id int)' for name in ("visits", "Visits", "a.b", "a*", "été")))
    assert pairs(dbs.audit(typed)) == [(found, found)]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("VISITS", "could mean 'Visits' or 'visits'"), ("by_id", "index"), ("far", "Did you mean 'other.far'")],
)
def test_names_that_are_refused(dbs, typed, cause):
    dbs.load("""CREATE TABLE visits (id int); CREATE TABLE "Visits" (id int); CREATE INDEX by_id ON visits (id);
                CREATE SCHEMA other; CREATE TABLE other.far (id int)""")
    assert cause in dbs.audit(typed).table.error


def test_a_table_is_not_compared_with_itself(dbs):
    dbs.load(source="CREATE TABLE t (id int); CREATE TABLE backup (id int)")
    same = {"source": {"url": dbs.source.url}, "target": {"url": dbs.source.url}}
    assert "the very same table" in dbs.audit("t", databases=same).table.error
    check = {"source_table": "t", "measures": {"n": "count(*)"}}
    copy = {"source_table": "t", "target_table": "backup"}
    assert "the very same table" in dbs.audit(copy, aggregates=[check], databases=same).terminal
    assert dbs.audit(copy, databases=same).verdict == "pass"


def test_equal_patterns_are_each_checked(dbs):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY)", source="INSERT INTO t VALUES (2)")
    audited = dbs.audit(*({"source_table": "public.*", "where": f"id <> {n}"} for n in (2, 1)))
    assert [table.rows.rows.source for table in audited.result.tables] == [0, 1]


def test_a_table_without_any_of_a_patterns_columns_is_compared_whole(dbs):
    tables = "CREATE TABLE t (id int PRIMARY KEY, a int); CREATE TABLE u (id int PRIMARY KEY, b int)"
    dbs.load(tables, "INSERT INTO u VALUES (1, 1)", "INSERT INTO u VALUES (1, 2)")
    assert dbs.audit({"source_table": "public.*", "columns": "a"}).verdict == "fail"


def test_a_pattern_does_not_take_over_from_an_entry_that_failed(dbs):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, pin text)", source="INSERT INTO t VALUES (1, 'a')")
    audited = dbs.audit(
        "public.*", {"source_table": "t", "target_table": "tt", "column_settings": {"pin": {"mask": True}}}
    )
    assert (audited.verdict, audited.findings) == ("error", [])


def test_a_name_that_a_server_cannot_encode_fails_alone(make_databases):
    dbs = make_databases(options=("", "ENCODING 'LATIN1' TEMPLATE template0"))
    dbs.load("CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE été PARTITION OF t DEFAULT")
    assert [table.verdict for table in dbs.audit("वडा", "été").result.tables] == ["error", "pass"]


def differing(*names):
    return {
        "both": "".join(f"CREATE TABLE {name} AS SELECT 1 AS id;" for name in names),
        "target": f"UPDATE {names[-1]} SET id = 2",
    }


def test_a_pattern_without_a_schema_pairs_each_schemas_own_table(dbs):
    dbs.load("CREATE SCHEMA app; ALTER DATABASE :DBNAME SET search_path = app, public").load(
        **differing("app.t", "public.t")
    )
    verdicts = {table.pair.target_table: table.verdict for table in dbs.audit("*").result.tables}
    assert verdicts == {"app.t": "pass", "public.t": "fail"}


def test_an_exclusion_means_the_table_of_just_that_spelling(dbs):
    audited = dbs.load(**differing('"Users"', "users")).audit({"source_table": "*", "exclude_tables": "Users"})
    assert (audited.table.pair.source_table, audited.verdict) == ("public.users", "fail")


def test_choosing_tables_keeps_the_error_of_one_that_is_gone_and_minds_no_odd_name(dbs):
    dbs.load('CREATE TABLE t (); CREATE TABLE "a://b" ()')
    assert dbs.audit("*", "gone", only=["public.g*"]).table.error.startswith("The source has no table 'gone'")


def test_a_missing_table_counts_as_unchecked(dbs, pgreconcile):
    config = dbs.load("CREATE TABLE t (id int)", source="CREATE TABLE u (id int)").config_file("public.*")
    pgreconcile("run", "--config", config, "--markdown-output", dbs.folder / "summary.md")
    assert "1 of 2 table(s) and check(s). Missing on the target: public.u." in (dbs.folder / "summary.md").read_text()
    assert "FAIL. 1 breaking schema difference (public.u missing)" in pgreconcile("recheck", "--config", config).out
    pgreconcile("run", "--config", config, "--table", "t")
    history = pgreconcile("history", "--config", config).out
    assert ("1/2" in history, "pass (part)" in history, "Trend" in history) == (True, True, False)


def test_a_view_that_a_moved_table_left_behind_does_not_take_its_counterpart(dbs):
    moved = "CREATE SCHEMA app; ALTER TABLE t SET SCHEMA app; CREATE VIEW t AS TABLE app.t"
    dbs.load("CREATE TABLE t (id int)", f"{moved}; ALTER DATABASE :DBNAME SET search_path = app, public")
    assert str(dbs.audit("t*").table.pair) == "app.t -> public.t"
