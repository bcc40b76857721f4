import stat
from pathlib import Path

import duckdb
import fsspec
import pytest

from airflow_provider_pgreconcile.engine.store import safe_name


def test_findings_hold_keys_cells_and_each_sides_row(inspections, inspections_entry):
    audited = inspections.audit(inspections_entry)
    gita, _, kiran, sita = audited.findings
    assert (gita["key"], gita["status"], gita["source_xmin"], gita["source_digest"]) == (
        ["Gita"],
        "only_in_target",
        None,
        None,
    )
    assert [(sita["source_xmin"],)] == inspections.source.sql("SELECT DISTINCT xmin::text::int8 FROM inspections")
    assert kiran["cells"] == [
        {
            "column": "damage_severity",
            "status": "same_after_normalization",
            "masked": False,
            "source": "Severe",
            "target": "SEVERE  ",
        }
    ]
    [file] = audited.summary["tables"][0]["findings"]
    path = Path(audited.report.summary_location).parent / file
    assert (b"format_version", b"1") in duckdb.execute(
        "SELECT key, value FROM parquet_kv_metadata(?)", [str(path)]
    ).fetchall()


def test_a_later_run_computes_the_same_digests_and_another_audit_cannot(inspections, inspections_entry):
    def digests(**settings):
        findings = inspections.audit(inspections_entry, **settings).findings
        return {(row["key"][0], side): row[f"{side}_digest"] for row in findings for side in ("source", "target")}

    first = digests()
    inspections.target.sql("UPDATE inspection_reports SET damage_severity = 'Gone' WHERE officer_name = 'Sita'")
    later = digests(strategy="hot-columns")
    assert [key for key in first if first[key] != later[key]] == [("Sita", "target")]
    assert set(first.values()) & set(digests(name="other").values()) == {None}


def test_keys_are_stored_without_loss(dbs):
    keys = ["", " ", "\\N", "\\\\n", "a\tb\r\nc\b\f\v", "\ufeffx", '"', "🙂", None]
    literals = ", ".join("(NULL)" if key is None else f"('{key}')" for key in keys)
    dbs.load("CREATE TABLE t (k text)", source=f"INSERT INTO t VALUES {literals}")
    findings = dbs.audit({"source_table": "t", "key_columns": "k"}).findings
    assert {finding["key"][0] for finding in findings} == set(keys)


@pytest.mark.parametrize("constraint", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_a_masked_value_is_in_no_file(dbs, constraint):
    dbs.load(
        f"CREATE TABLE t (id int {constraint}, pin text)",
        source="INSERT INTO t VALUES (1, 'secret-a'), (2, 'secret-b')",
        target="INSERT INTO t VALUES (1, 'secret-c')",
    )
    audited = dbs.audit({"source_table": "t", "column_settings": {"pin": {"mask": True}}})
    assert audited.verdict == "fail"
    assert "secret-" not in repr(audited.findings)
    assert not [path for path in dbs.folder.rglob("*.*") if path.is_file() and b"secret-" in path.read_bytes()]


def test_runs_go_through_fsspec(inspections, inspections_entry):
    report = inspections.audit(inspections_entry, output_dir="memory://audits").report
    with fsspec.open(report.html_location, "rt") as page:
        assert "Sita" in page.read()


def test_runs_are_kept_from_other_users(inspections, inspections_entry):
    assert stat.S_IMODE(Path(inspections.audit(inspections_entry).store.location()).stat().st_mode) == 0o700


def test_names_stay_inside_their_folder_and_apart():
    names = ["..", ".", "../x", "a/b", "a_b", "a b", "घर", "वडा", "x" * 300]
    safe = [safe_name(name) for name in names]
    assert len(set(safe)) == len(names)
    assert all("/" not in name and not name.startswith(".") and len(name) <= 80 for name in safe)
