"""A run's folder does not give a masked key away, and all that goes by the key still works."""

import json
import shutil
from pathlib import Path

import duckdb
import pytest

from airflow_provider_pgreconcile.engine.config import Accept
from airflow_provider_pgreconcile.engine.findings.stored import KEY_ID, download_findings
from tests.harness import STRATEGIES, night

PHONE, LOST, EXTRA = "98410017", "98410023", "98419999"
ROWS = """CREATE TABLE t (phone text PRIMARY KEY, ward int, v int);
    INSERT INTO t SELECT 98410000 + n, n % 2, n FROM generate_series(1, 40) n"""
DAMAGE = f"""UPDATE t SET v = -v WHERE phone = '{PHONE}'; DELETE FROM t WHERE phone = '{LOST}';
    INSERT INTO t VALUES ('{EXTRA}', 0, 0)"""
ACCEPT = {"table": "t", "key": [PHONE], "reason": "Known", "expires": night(9).date()}


def table(mask=True, normalizer=(), **entry):
    return {"source_table": "t", "column_settings": {"phone": {"mask": mask, "normalizer": [*normalizer]}}, **entry}


KEYS = {
    "plain": table(),
    "composite": table(key_columns=["ward", "phone"]),
    "normalized": table(normalizer=["normalize_casing"]),
    "settling": table(settle="0.1s"),
}
each_key = pytest.mark.parametrize("entry", KEYS.values(), ids=KEYS)


def folder(audited):
    return Path(audited.report.summary_location).parent


def readable(audited):
    """Every byte of the run's folder, and all that a reader of Parquet finds in it."""
    files = [file for file in folder(audited).rglob("*") if file.is_file()]
    decoded = [
        duckdb.execute(f"FROM {reader}(?)", [str(file)]).fetchall()
        for file in files
        if file.suffix == ".parquet"
        for reader in ("read_parquet", "parquet_metadata", "parquet_kv_metadata")
    ]
    return repr(decoded) + "".join(file.read_text("latin-1") for file in files)


def opened_keys(audited, rows, file):
    [path] = rows.findings_files
    assert download_findings(audited.store, path, file)
    return sorted(key for (key,) in duckdb.execute("SELECT key FROM read_parquet(?)", [str(file)]).fetchall())


@each_key
def test_only_the_secret_opens_it(dbs, entry, tmp_path):
    audited = dbs.load(ROWS, target=DAMAGE).audit(entry)
    assert audited.counts == {"same": 38, "value_mismatch": 1, "only_in_source": 1, "only_in_target": 1}
    assert not any(phone in readable(audited) + audited.terminal for phone in (PHONE, LOST, EXTRA))
    assert audited.store.digest_key not in readable(audited)
    hidden = ("identity", "route", "source_digest", "target_digest", "source_primary", "target_primary")
    assert {finding[name] for finding in audited.findings for name in hidden} == {None}
    assert {key[-1] for key in opened_keys(audited, audited.table.rows, tmp_path / "f")} == {PHONE, LOST, EXTRA}


def test_the_rest_of_a_finding_can_be_read_beside_those_of_other_tables(dbs):
    dbs.load(f"{ROWS}; CREATE TABLE u (id int)", "INSERT INTO u VALUES (7)", DAMAGE)
    files = f"{folder(dbs.audit(KEYS['composite'], 'u'))}/findings/*.parquet"
    found = duckdb.execute("SELECT key, status, cells[1].target FROM read_parquet(?) ORDER BY ALL", [files])
    assert found.fetchall() == [
        (["0", None], "only_in_target", None),
        (["1", None], "only_in_source", None),
        (["1", None], "value_mismatch", "-17"),
        (["7"], "only_in_source", None),
    ]
    masked, plain = (duckdb.read_parquet(str(file)) for file in Path(files).parent.glob("*.parquet"))
    assert (masked.columns, masked.types) == (plain.columns, plain.types)


def test_trying_every_key_finds_no_hash_of_it(dbs):
    audited = dbs.load(ROWS, target=DAMAGE).audit(table(), accept=[ACCEPT])
    keys = "SELECT [n::VARCHAR] AS key, NULL::VARCHAR AS identity, 1 AS nth FROM range(98410000, 98410100) t (n)"
    guesses = [guess for (guess,) in duckdb.sql(f"SELECT {KEY_ID}::VARCHAR FROM ({keys})").fetchall()]
    guesses += [Accept(**ACCEPT).pin_id(), Accept(**ACCEPT).pin_id(audited.table.pair.model_dump_json())]
    guesses += [audited.table.rows.baselines[0].hashing]  # all that keeps an accepted key from being found in `basis`
    text = readable(audited)
    assert (audited.table.rows.accepted, [guess for guess in guesses if guess in text]) == (1, [])


def test_another_audit_has_other_ids(dbs):
    def ids(name):
        audited = dbs.audit(table(), accept=[ACCEPT], name=name)
        return {finding.id for finding in audited.report.findings(audited.table)} | audited.table.rows.pins.keys()

    dbs.load(ROWS, target=DAMAGE)
    assert (len(ids("one") & ids("one")), ids("one") & ids("other")) == (4, set())


def test_the_size_of_the_sealed_part_does_not_tell_a_keys_length(dbs):
    def sealed_bytes(key):
        audited = dbs.load(source=f"TRUNCATE t; INSERT INTO t VALUES ({key})").audit(table(), name=f"of-{len(key)}")
        [file] = folder(audited).glob("findings/*.parquet")
        content = file.read_bytes()
        end = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        return end - int.from_bytes(content[end - 8 : end], "little")

    dbs.load("CREATE TABLE t (phone text PRIMARY KEY)")
    assert sealed_bytes("'a'") == sealed_bytes("left(md5('a'), 20)")


def test_no_file_is_in_the_order_of_the_keys(dbs):
    check = {"name": "c", "source_table": "t", "group_by": "phone", "measures": {"v": "sum(v)"}}
    audited = dbs.load(ROWS, target="UPDATE t SET v = -v").audit(table(), aggregates=[check])
    [parquet], [lines] = (list(folder(audited).rglob(name)) for name in ("*.parquet", "*.jsonl"))
    orders = [
        [finding.cells[0].values.source for finding in audited.report.samples[audited.table.pair]],
        [v for (v,) in duckdb.execute("SELECT cells[1].source FROM read_parquet(?)", [str(parquet)]).fetchall()],
        [group.measures[0].values.source for group in audited.report.groups[audited.result.aggregates[0].pair]],
        [json.loads(line)["measures"][0]["values"]["source"] for line in lines.read_text().splitlines()],
    ]
    in_order = [str(n) for n in range(1, 41)]
    assert [(sorted(order, key=int) == in_order, order == in_order) for order in orders] == [(True, False)] * 4


def test_a_table_without_a_key_keeps_its_ages(dbs):
    dbs.load(f"{ROWS}; ALTER TABLE t DROP CONSTRAINT t_pkey", target=DAMAGE).audit(table())
    audited = dbs.audit(table())
    assert (audited.table.history["still_open"], PHONE in readable(audited)) == (4, False)
    assert {finding["source_digest"] for finding in audited.findings} == {None}


def test_a_drill_down_is_sealed_too(dbs, tmp_path):
    check = {"name": "c", "group_by": "phone", "measures": {"v": "sum(v)"}, "drill_down": True, **table()}
    audited = dbs.load(ROWS, target=DAMAGE).audit(aggregates=[check])
    assert not any(phone in readable(audited) for phone in (PHONE, LOST, EXTRA))
    rows = audited.result.aggregates[0].outcome.drill_down
    assert opened_keys(audited, rows, tmp_path / "f") == [[PHONE], [LOST], [EXTRA]]


@pytest.mark.parametrize(
    ("entry", "strategy"),
    [*((entry, "default") for entry in KEYS.values()), *((table(), name) for name in list(STRATEGIES)[1:])],
)
def test_ages_and_directions_carry_on(dbs, entry, strategy):
    dbs.load(ROWS).audit(entry, at=night(0), strategy=strategy)
    dbs.load(target=DAMAGE).audit(entry, at=night(1), strategy=strategy)
    dbs.target.sql(f"DELETE FROM t WHERE phone = '{EXTRA}'")
    later = dbs.audit(entry, at=night(2), strategy=strategy)
    assert [later.table.history[name] for name in ("new", "still_open", "vanished")] == [0, 2, 1]
    assert {(one.first_seen, one.changed_on) for one in later.report.findings(later.table)} == {(night(1), "target")}


def test_ages_outlast_the_index(dbs):
    dbs.load(ROWS, target=DAMAGE).audit(table(), at=night(0))
    shutil.rmtree(dbs.folder / "runs/audit/history")
    dbs.target.sql(f"UPDATE t SET v = -v WHERE phone = '{PHONE}'")
    history = dbs.audit(table(), at=night(9)).result.history
    assert (history["overdue"], history["resolved"]) == (2, 1)


@each_key
def test_ages_and_acceptance_outlast_adding_and_lifting_the_mask(dbs, entry):
    def audit(number, mask):
        settings = {"phone": entry["column_settings"]["phone"] | {"mask": mask}}
        accept = [ACCEPT | {"key": ["1", PHONE]} if "key_columns" in entry else ACCEPT]
        audited = dbs.audit(entry | {"column_settings": settings}, accept=accept, at=night(number))
        ages = {finding.first_seen for finding in audited.report.findings(audited.table)}
        return ages, audited.table.rows.accepted, PHONE in readable(audited)

    dbs.load(ROWS, target=DAMAGE)
    masks = [False, True, True, False]
    assert [audit(*one) for one in enumerate(masks)] == [({night(0)}, 1, not mask) for mask in masks]


def test_a_pin_that_is_stored_under_its_plain_id_still_holds(dbs):
    first = dbs.load(ROWS, target=DAMAGE).audit(table(), accept=[ACCEPT])
    [name], [index] = first.table.rows.pins, Path(first.store.location("history")).iterdir()
    index.write_text(index.read_text().replace(name, Accept(**ACCEPT).pin_id(first.table.pair.model_dump_json())))
    dbs.target.sql(f"UPDATE t SET v = 0 WHERE phone = '{PHONE}'")
    dbs.audit(table())  # a new entry would take this run's values
    assert dbs.audit(table(), accept=[ACCEPT]).table.rows.accepted == 0
    dbs.target.sql(f"UPDATE t SET v = -17 WHERE phone = '{PHONE}'")
    assert dbs.audit(table(), accept=[ACCEPT]).table.rows.accepted == 1


@each_key
def test_recheck_and_repair_find_the_rows(dbs, pgreconcile, entry):
    config = dbs.load(ROWS, target=DAMAGE).config_file(entry)
    assert [pgreconcile(command, "--config", config).code for command in ("run", "recheck")] == [1, 1]
    assert pgreconcile("repair", "--config", config, "--mode", "mirror", "--apply").code == 0
    assert dbs.target.contents() == dbs.source.contents()
    assert "All 3 flagged key(s) now agree" in pgreconcile("recheck", "--config", config).out


def test_the_odd_one_out_is_named(make_fleet):
    fleet = make_fleet(3).load(ROWS)
    fleet["d2"].sql("UPDATE t SET v = -v WHERE v = 1")
    fleet["central"].sql("UPDATE t SET v = -v WHERE v = 2")
    samples = fleet.audit(table()).report.samples
    named = {(pair.target, one.cells[0].values.source): one.odd_one_out for pair in samples for one in samples[pair]}
    assert named == {("d2", "1"): "target", ("d1", "-2"): "source", ("d2", "-2"): "source", ("d3", "-2"): "source"}


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(None, id="secret-lost"),
        pytest.param(lambda content: b"", id="emptied"),
        pytest.param(lambda content: content[:-100], id="cut"),
        pytest.param(lambda content: content[:3000] + bytes(8) + content[3008:], id="altered"),
    ],
)
def test_findings_that_cannot_be_opened_count_as_gone(dbs, pgreconcile, spoil):
    first = dbs.load(ROWS, target=DAMAGE).audit(table())
    [file], before = folder(first).glob("findings/*.parquet"), dbs.target.contents()
    if spoil:
        file.write_bytes(spoil(file.read_bytes()))
    else:
        shutil.rmtree(first.store.location("keys"))
    refused = pgreconcile("repair", "--config", dbs.config_file(table()), "--mode", "mirror", "--apply")
    assert ("Run the audit again" in " ".join(refused.out.split()), dbs.target.contents()) == (True, before)
    later = dbs.audit(table())
    assert "ages now count from this run" in later.table.rows.history_loss
    assert (later.table.history["new"], dbs.audit(table()).table.history["still_open"]) == (3, 3)
