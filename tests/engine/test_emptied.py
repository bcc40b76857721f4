import pytest

from tests.engine.test_history import TABLE, insert
from tests.harness import night


def test_an_emptied_table_gets_no_grace_until_its_rows_are_back(dbs):
    assert dbs.load(TABLE).audit(at=night(1)).verdict == "pass"
    dbs.target.sql("TRUNCATE t")
    for number in (2, 3):
        audited = dbs.audit(at=night(number))
        assert (audited.verdict, audited.table.overdue) == ("fail", 20)
    assert dbs.audit(name="never-filled").verdict == "warn"
    dbs.load(insert(30))
    assert dbs.audit({"source_table": "t", "exclude_columns": "ward"}, at=night(3.5)).verdict == "fail"


@pytest.mark.parametrize(
    ("strategy", "edit"), [("default", {}), ("shards", {}), ("default", {"deleted_when": "ward < 0"})]
)
def test_neither_a_few_rows_nor_a_new_condition_make_up_for_an_emptied_table(dbs, strategy, edit):
    dbs.load(TABLE).audit(at=night(1), strategy=strategy)
    dbs.target.sql("CREATE TABLE saved AS TABLE t; TRUNCATE t")
    dbs.audit(at=night(2), strategy=strategy)
    dbs.target.sql("INSERT INTO t TABLE saved LIMIT 1")
    assert "was emptied" in dbs.audit({"source_table": "t", **edit}, at=night(3), strategy=strategy).report.headline()


def test_a_shard_that_loses_its_only_row_is_no_emptied_table(dbs):
    entry = {"source_table": "t", "shards": 40}
    dbs.load(TABLE).audit(entry, at=night(1))
    dbs.target.sql("DELETE FROM t WHERE id > 10")
    assert [dbs.audit(entry, at=night(number)).verdict for number in (2, 3)] == ["warn", "warn"]


def test_an_accepted_row_does_not_keep_a_table_emptied(dbs):
    known = {"accept": [{"table": "t", "key": 1, "reason": "Lost", "expires": night(9).date()}]}
    dbs.load(TABLE, target="DELETE FROM t WHERE id = 1").audit(at=night(1), **known)
    dbs.target.sql("CREATE TABLE saved AS TABLE t; TRUNCATE t")
    assert dbs.audit(at=night(2), **known).verdict == "fail"
    dbs.load(source=insert(30), target="INSERT INTO t TABLE saved")
    assert dbs.audit(at=night(3), **known).verdict == "warn"


def test_rows_that_went_missing_later_do_not_keep_it_emptied(dbs):
    dbs.load(TABLE).audit(at=night(1))
    dbs.target.sql("CREATE TABLE saved AS TABLE t; TRUNCATE t")
    dbs.audit(at=night(2))
    assert (
        dbs.load("", insert(30), "INSERT INTO t SELECT * FROM saved WHERE id = 1").audit(at=night(3)).verdict == "fail"
    )
    assert dbs.load(target="INSERT INTO t SELECT * FROM saved WHERE id > 1").audit(at=night(4)).verdict == "warn"


def test_a_side_that_is_still_empty_stays_emptied_though_the_other_has_purged(dbs):
    dbs.load(TABLE).audit(at=night(1))
    dbs.load(target="TRUNCATE t").audit(at=night(2))
    assert dbs.load(source=f"TRUNCATE t; {insert(30)}").audit(at=night(3)).verdict == "fail"


def test_a_table_that_was_empty_on_both_sides_has_its_grace(dbs):
    dbs.load(TABLE).audit(at=night(1))
    dbs.load("TRUNCATE t").audit(at=night(2))
    assert dbs.load(source=insert(30)).audit(at=night(3)).verdict == "warn"


@pytest.mark.parametrize(("change", "verdict"), [("UPDATE t SET grade = 'closed'", "warn"), ("TRUNCATE t", "fail")])
def test_rows_that_leave_the_filter_do_not_empty_a_table(dbs, change, verdict):
    entry = {"source_table": "t", "where": "grade <> 'closed'"}
    dbs.load(TABLE).audit(entry, at=night(1))
    assert dbs.load(target=change).audit(entry, at=night(2)).verdict == verdict
