import pytest

from tests.harness import night

ROWS = "CREATE TABLE t (id int PRIMARY KEY, v text, w text); INSERT INTO t VALUES (1, 'a', 'a'), (2, 'a', 'a')"
FUNCTION = "CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT {}'"


def accept(**subject):
    return [{"table": "t", "reason": "Resurveyed", "expires": night(5).date(), **subject}]


@pytest.mark.parametrize("change", ["UPDATE t SET v = 'b' WHERE id = 1", "DELETE FROM t WHERE id = 1"])
def test_an_accepted_finding_is_shown_and_does_not_fail_until_its_date_passes(dbs, change):
    dbs.load(ROWS, target=change)
    first, last, late = (dbs.audit(accept=accept(key=[1]), strict=True, at=night(number)) for number in (0, 5, 6))
    assert (first.verdict, last.verdict, late.verdict) == ("warn", "warn", "fail")
    assert "accepted: Resurveyed" in last.terminal
    assert (last.summary["tables"][0]["accepted"], last.table.overdue) == (1, 0)
    assert "accept[0] expired on" in late.terminal


@pytest.mark.parametrize("mask", [False, True])
def test_it_counts_again_when_its_values_change_until_the_entry_is_edited(dbs, mask):
    def audit(**changes):
        entry = {"source_table": "t", "column_settings": {"v": {"mask": mask}}}
        return dbs.audit(entry, accept=accept(key=1, **changes), keep_runs=1)

    dbs.load(ROWS, target="UPDATE t SET v = 'b' WHERE id = 1")
    assert audit().verdict == "warn"
    dbs.target.sql("UPDATE t SET v = 'a'")
    assert "accept[0] matches no finding" in audit().terminal
    dbs.target.sql("UPDATE t SET v = 'c' WHERE id = 1")
    for _ in range(2):
        lapsed = audit()
        assert lapsed.verdict == "fail"
        assert "has an entry in accept, but for other values" in lapsed.terminal
    assert audit(reason="Looked again").verdict == "warn"


def test_it_means_the_values_of_the_last_report(dbs):
    dbs.load(ROWS, target="UPDATE t SET v = 'b' WHERE id = 1").audit()
    dbs.target.sql("UPDATE t SET v = 'c' WHERE id = 1")
    assert dbs.audit(accept=accept(key=1)).verdict == "fail"


@pytest.mark.parametrize("other_finding", ["", "UPDATE t SET v = 'b' WHERE id = 2"])
def test_it_does_not_cover_a_finding_that_the_last_report_lacked(dbs, other_finding):
    dbs.load(ROWS, target=other_finding).audit()
    dbs.target.sql("UPDATE t SET v = 'c' WHERE id = 1")
    assert [dbs.audit(accept=accept(key=1)).table.rows.accepted for _ in range(2)] == [0, 0]


def test_it_may_come_with_an_edit_of_the_compared_columns(dbs):
    dbs.load(ROWS, target="UPDATE t SET v = 'b', w = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2").audit()
    audited = dbs.audit({"source_table": "t", "exclude_columns": "w"}, accept=accept(key=1) + accept(key=2))
    assert audited.table.rows.accepted == 2


def test_it_holds_in_whichever_shard_its_key_is(dbs):
    dbs.load(f"{ROWS}; INSERT INTO t SELECT generate_series(3, 12)", target="UPDATE t SET v = 'b'")
    entries = [entry for key in range(1, 13) for entry in accept(key=key)]
    assert [dbs.audit(accept=entries, strategy="shards").table.rows.accepted for _ in range(2)] == [12, 12]


def test_it_outlasts_an_edit_that_both_sides_have(dbs):
    dbs.load(ROWS, target="UPDATE t SET v = 'b' WHERE id = 1").audit(accept=accept(key=1))
    assert dbs.load("UPDATE t SET w = 'b'").audit(accept=accept(key=1)).verdict == "warn"


@pytest.mark.parametrize("subject", [{"key": 2}, {"key": [1, 1]}, {"key": 1, "target": "x"}, {"key": 1, "table": "u"}])
def test_it_covers_nothing_else(dbs, subject):
    dbs.load(ROWS, target="UPDATE t SET v = 'b' WHERE id = 1")
    assert dbs.audit(accept=accept(**subject)).verdict == "fail"


def test_keys_with_null_and_quotes(dbs):
    dbs.load("CREATE TABLE t (a text, b text)", target="INSERT INTO t VALUES (NULL, 'it''s')")
    assert dbs.audit(accept=accept(key=[None, "it's"]), strict=True).verdict == "warn"


def test_accepted_drift_counts_again_when_it_changes(dbs):
    entries = accept(column="w") + accept(kind="missing_table", table="u")
    dbs.load(ROWS, source="CREATE TABLE u ()", target="ALTER TABLE t ALTER w TYPE varchar(9)")
    known = dbs.audit("public.*", accept=entries, strict=True)
    assert (known.verdict, [item["accepted"] for item in known.summary["schema"]]) == ("warn", ["Resurveyed"] * 2)
    dbs.target.sql("ALTER TABLE t DROP w")
    assert dbs.audit("public.*", accept=entries).verdict == "fail"


def test_it_does_not_take_in_what_appears_later_on_another_target_or_table(make_fleet):
    fleet = make_fleet(2).load(f"{ROWS}; CREATE TABLE u AS TABLE t")
    fleet["d1"].sql("UPDATE t SET v = 'b' WHERE id = 1; ALTER TABLE t DROP w")
    entries = accept(key=1) + accept(kind="missing_column", table="public.*")
    assert fleet.audit("public.*", accept=entries).verdict == "warn"
    fleet["d1"].sql("ALTER TABLE u DROP w")
    fleet["d2"].sql("UPDATE t SET v = 'b' WHERE id = 1")
    later = fleet.audit("public.*", accept=entries)
    assert [table.verdict for table in later.result.tables] == ["warn", "fail", "fail", "pass"]


@pytest.mark.parametrize(
    ("kind", "first", "later"),
    [
        ("function", FUNCTION.format(2), FUNCTION.format(3)),
        ("view", "DROP VIEW a", "DROP VIEW b"),
        ("missing_table", "DROP TABLE t", "DROP TABLE u"),
    ],
)
def test_accepted_drift_takes_in_none_that_comes_later(dbs, kind, first, later):
    dbs.load(
        f"""{ROWS}; CREATE TABLE stays (id int); CREATE VIEW a AS SELECT 1; CREATE VIEW b AS SELECT 1;
        {FUNCTION.format(1)}""",
        target=first,
    )
    settings = {"accept": accept(table=None, kind=kind), "strict": True}
    assert [dbs.audit("public.*", **settings).verdict for _ in range(2)] == ["warn", "warn"]
    dbs.load("CREATE TABLE u (id int)", target=later)
    assert dbs.audit("public.*", **settings).verdict == "fail"


def test_an_entry_whose_row_is_too_fresh_is_not_called_unused(dbs):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, at timestamptz)", f"INSERT INTO t VALUES (1, '{night(1)}')")
    accept = [{"table": "t", "key": 1, "reason": "Known", "expires": night(9).date()}]
    audited = dbs.audit({"source_table": "t", "until": {"column": "at", "age": "2h"}}, accept=accept, at=night(1))
    assert (audited.left_out, audited.result.notes) == ({"too_fresh": 1}, [])
