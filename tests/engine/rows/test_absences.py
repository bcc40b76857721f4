"""`allow_missing`, `deleted_when`, `computed` and `min_rows`."""

import pytest

from tests.harness import STRATEGIES, night

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)
ROWS = "CREATE TABLE t (id int {}, v text, gone bool); INSERT INTO t SELECT n, 'a' FROM generate_series(1, 500) n"
KEYED = ROWS.format("PRIMARY KEY")


def t(**options):
    return {"source_table": "t", **options}


@every_strategy
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_allow_missing_counts_what_a_side_lacks_and_hides_nothing_else(dbs, strategy, key):
    change = "DELETE FROM t WHERE id > 20; UPDATE t SET v = 'b' WHERE id = 1; INSERT INTO t VALUES (0)"
    dbs.load(ROWS.format(key), target=change)
    audited = dbs.audit(t(allow_missing="target", key_columns="id"), strategy=strategy)
    assert audited.counts == {"same": 19, "value_mismatch": 1, "only_in_target": 1}
    assert audited.left_out == {"allowed_missing": 480}
    assert len(audited.findings) == 2


def test_a_side_that_may_lack_rows_may_be_emptied(dbs):
    dbs.load(KEYED).audit(t(allow_missing="target"))
    audited = dbs.load(target="TRUNCATE t").audit(t(allow_missing="target"), strict=True)
    assert (audited.verdict, audited.left_out) == ("pass", {"allowed_missing": 500})
    assert dbs.audit(t(allow_missing="source")).verdict == "fail"


def test_allow_missing_does_not_excuse_a_repeated_key(dbs):
    dbs.load(ROWS.format(""), source="INSERT INTO t VALUES (900), (900), (901)", target="INSERT INTO t VALUES (0)")
    audited = dbs.audit(t(allow_missing="both", key_columns="id"))
    assert (audited.counts, audited.left_out) == ({"same": 500, "duplicate_key": 1}, {"allowed_missing": 2})


@every_strategy
def test_a_soft_deleted_row_counts_as_absent(dbs, strategy):
    dbs.load(
        KEYED,
        source="UPDATE t SET gone = true WHERE id <= 3",
        target="DELETE FROM t WHERE id = 1; UPDATE t SET gone = true, v = 'b' WHERE id = 2",
    )
    audited = dbs.audit(t(deleted_when="gone"), strategy=strategy)
    assert audited.counts == {"same": 497, "only_in_target": 1}
    assert audited.left_out == {"deleted_on_source": 3, "deleted_on_target": 1}


def test_tombstones_of_equal_tables_are_counted_and_one_side_may_lack_their_column(dbs):
    dbs.load(KEYED, "UPDATE t SET gone = true WHERE id = 1", "DELETE FROM t WHERE id = 1; ALTER TABLE t DROP gone")
    audited = dbs.audit(t(source_deleted_when="gone", exclude_columns="gone"))
    assert (audited.verdict, audited.left_out) == ("pass", {"deleted_on_source": 1})


def test_a_soft_delete_that_has_not_synced_is_a_delete_on_its_side(dbs):
    dbs.load(KEYED).audit(t(deleted_when="gone", incremental=True), at=night(0))
    dbs.source.sql("UPDATE t SET gone = true WHERE id = 1")
    audited = dbs.audit(t(deleted_when="gone", incremental=True), at=night(1))
    assert audited.table.rows.incremental
    assert [(one["changed_on"], one["change"]) for one in audited.findings] == [("source", "deleted")]


@every_strategy
def test_a_computed_key_pairs_with_a_stored_column_under_other_names(dbs, strategy):
    dbs.load(
        source="""CREATE TABLE p (id int, uuid uuid); CREATE TABLE t (parent int, photo bytea);
            INSERT INTO p SELECT n, md5(n::text)::uuid FROM generate_series(1, 9) n;
            INSERT INTO t SELECT id, int4send(id) FROM p""",
        target="""CREATE TABLE u (parent_uuid text, image bytea);
            INSERT INTO u SELECT md5(n::text)::uuid, int4send(least(n, 8)) FROM generate_series(1, 9) n""",
    )
    entry = t(
        target_table="u",
        column_mapping={"photo": "image"},
        source_computed={"parent_uuid": "(SELECT uuid FROM p WHERE p.id = t.parent)"},
        computed={"digest": "md5(t.photo) -- a comment"},
        key_columns="parent_uuid",
        exclude_columns=["parent", "photo"],
    )
    audited = dbs.audit(entry, strategy=strategy)
    assert (audited.counts, audited.drift) == ({"same": 8, "value_mismatch": 1}, [])
    assert [cell["column"] for cell in audited.findings[0]["cells"]] == ["digest"]


def test_a_computed_column_that_replaces_a_key_may_repeat(dbs):
    dbs.load(KEYED, target="DELETE FROM t WHERE id = 3")
    assert dbs.audit(t(computed={"id": "id / 2"}, key_columns="id")).counts == {"same": 250, "duplicate_key": 1}


def test_what_is_computed_from_a_masked_column_is_masked(dbs):
    dbs.load(KEYED, target="UPDATE t SET v = 'secret' WHERE id = 1")
    audited = dbs.audit(
        t(
            computed={"loud": "upper(v)", "whole": "to_jsonb(t)", "starred": "row(t.*)::text"},
            column_settings={"v": {"mask": True}},
        )
    )
    assert "secret" not in (str(audited.findings) + audited.terminal).lower()


def test_a_changed_expression_ends_an_incremental_run(dbs):
    dbs.load(KEYED, target="UPDATE t SET v = 'b' WHERE id = 1")
    runs = [dbs.audit(t(computed={"v": sql}, incremental=True)) for sql in ("length(v)", "length(v)", "md5(v)")]
    assert [(run.table.rows.incremental, run.verdict) for run in runs] == [(0, "pass"), (1, "pass"), (0, "fail")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"source_computed": {"x": "1"}}, "Add it to target_computed"),
        ({"computed": {"x": "nothing"}}, 'column "nothing" does not exist'),
        ({"until": {"column": "v", "age": "1h"}}, "needs a date or a timestamp"),
        ({"until": {"column": "gon", "age": "1h"}}, "Did you mean 'gone'"),
        ({"until": {"age": "1h"}}, "Turn track_commit_timestamp on"),
    ],
)
def test_a_setting_that_cannot_work_is_an_error(dbs, options, cause):
    assert cause in dbs.load(KEYED).audit(t(**options)).table.error


def test_min_rows_holds_for_each_side(dbs):
    dbs.load(KEYED, target="DELETE FROM t WHERE id = 1")
    assert dbs.audit(t(min_rows=499)).verdict == "warn"
    assert "499 rows on the target, fewer than min_rows (500)" in dbs.audit(t(min_rows=500)).report.headline()
    assert dbs.load("TRUNCATE t").audit(t(min_rows=1)).verdict == "fail"


def test_soft_deleting_the_last_row_does_not_empty_a_side(dbs):
    dbs.load(f"{KEYED}; DELETE FROM t WHERE id > 1").audit(t(deleted_when="gone"))
    assert dbs.load(source="UPDATE t SET gone = true").audit(t(deleted_when="gone")).verdict == "warn"


def test_without_a_key_both_sides_may_not_lack_rows(dbs):
    assert "would allow any difference" in dbs.load(ROWS.format("")).audit(t(allow_missing="both")).table.error


@pytest.mark.parametrize(
    ("setting", "ground"),
    [({"deleted_when": "id > 0"}, "deleted_when leaves out"), ({"allow_missing": "both"}, "no key in common")],
)
def test_leaving_out_every_row_is_no_pass(dbs, setting, ground):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)")
    audited = dbs.audit({"source_table": "t", **setting})
    assert (audited.verdict, ground in audited.report.headline()) == ("warn", True)
