"""Every finding of a run in one file. docs/output.md describes its columns."""

from __future__ import annotations

import codecs
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..engine.diff.workbench import Desk, Workbench
from ..engine.errors import AuditError
from ..engine.findings.stored import CARRIES_OVER, read_findings
from ..engine.model import AggregateOutcome, AuditResult, Pair, RowOutcome, Side, Status
from ..engine.private import open_private
from ..engine.sample import MASK
from ..engine.scratch import scratch_folder
from ..engine.sqltext import quote_name, quote_text
from ..engine.store import Store

_COLUMNS = {
    **dict.fromkeys(("target", "source_table", "target_table", "aggregate", "key", "status", "severity"), "VARCHAR"),
    **dict.fromkeys(("column", "cell_status", "source_value", "target_value", "source_is", "target_is"), "VARCHAR"),
    **dict.fromkeys(("source_rows", "target_rows"), "BIGINT"),
    "first_seen": "TIMESTAMP",
    **dict.fromkeys(("state", "changed_on"), "VARCHAR"),
    "accepted": "BOOLEAN",
}
# What a spreadsheet would run as a formula or turn into another number, and the apostrophe itself.
_AT_RISK = r"^([\s\p{Z}]*[=+\-@＝＋－＠]|[\t\r\n']|0\d|[\d.]{16,}$)"
_PLAIN_NEGATIVE = r"-(0|[1-9]\d{0,8})(\.\d{1,6})?"
_GROUP_SHAPE = """{period: 'VARCHAR', key: 'VARCHAR[]', state: 'VARCHAR', rows: 'STRUCT(source BIGINT, target BIGINT)',
    measures: 'STRUCT(name VARCHAR, state VARCHAR, masked BOOLEAN,
                      "values" STRUCT(source VARCHAR, target VARCHAR))[]'}"""


def write_parquet(result: AuditResult, store: Store | None, path: Path) -> None:
    with _exported(result, store) as (desk, file):
        desk.run(f"COPY export TO {quote_text(str(file))} (FORMAT parquet, COMPRESSION zstd)")
        with file.open("rb") as rows, open_private(path) as output:
            shutil.copyfileobj(rows, output)


def write_csv(result: AuditResult, store: Store | None, path: Path) -> None:
    def guarded(name: str) -> str:
        at_risk = (
            f"regexp_matches({name}, {quote_text(_AT_RISK)}) AND NOT regexp_full_match({name}, '{_PLAIN_NEGATIVE}')"
        )
        return f"if({at_risk}, '''' || {name}, {name}) AS {name}"

    texts = ", ".join(guarded(quote_name(name)) for name, kind in _COLUMNS.items() if kind == "VARCHAR")
    with _exported(result, store) as (desk, file):
        # All is quoted, or an Excel that splits at semicolons could find a formula within a value.
        desk.run(f"""
            COPY (SELECT * REPLACE ({texts}) FROM export) TO {quote_text(str(file))}
            (FORMAT csv, HEADER, FORCE_QUOTE *, NEW_LINE '\\r\\n', TIMESTAMPFORMAT '%Y-%m-%d %H:%M:%S')""")
        with file.open("rb") as rows, open_private(path) as output:
            output.write(codecs.BOM_UTF8)  # without it, Excel does not read UTF-8
            shutil.copyfileobj(rows, output)


@contextmanager
def _exported(result: AuditResult, store: Store | None) -> Iterator[tuple[Desk, Path]]:
    """Fills the table `export`. Yields it with a file to write it to."""
    with (
        scratch_folder() as scratch,
        closing(Workbench()) as bench,
        bench.desk((), large=True) as desk,
    ):
        file = scratch / "file"

        def add(path: str, query: str) -> None:
            if not (store and store.download(path, file)):
                raise AuditError(f"The findings in {path} are gone. Run the audit again.")
            desk.run(f"INSERT INTO export BY NAME {query}")

        desk.run(f"CREATE TEMP TABLE export ({', '.join(f'{quote_name(n)} {kind}' for n, kind in _COLUMNS.items())})")
        for rows in result.row_outcomes:
            for path in rows.findings_files:
                add(path, _findings(rows, file))
        for check in result.aggregates:
            if check.outcome.groups_file:
                add(check.outcome.groups_file, _groups(check.outcome, file))
        yield desk, scratch / "export"


def _findings(rows: RowOutcome, file: Path) -> str:
    assert rows.method is not None
    names, masked = rows.method.key or rows.method.columns, rows.method.masked
    key = {name: quote_text(MASK) if name in masked else f"key[{n}]" for n, name in enumerate(names, start=1)}
    return f"""
        SELECT {_about(rows.pair, key)}, status, severity, cell.column AS "column", cell.status AS cell_status,
               {_values("cell", "cell.masked", "{side}_rows")}, accepted
               {"" if rows.pair.check else ", first_seen, state, changed_on"}
        FROM (SELECT *, unnest(if(cells = [], [NULL], cells)) AS cell FROM {read_findings([file])}
              WHERE left_out IS NULL AND status <> '{Status.SAME}'
              {f"AND {CARRIES_OVER}" if rows.kept_from else ""})"""


def _groups(outcome: AggregateOutcome, file: Path) -> str:
    assert outcome.method is not None
    key = {"(period)": "period"} if outcome.method.window else {}
    key |= {name: f"key[{n}]" for n, name in enumerate(outcome.method.group_by, start=1)}
    return f"""
        SELECT {_about(outcome.pair, key)}, state AS status, cell.name AS "column", cell.state AS cell_status,
               {_values('cell."values"', "cell.masked", "rows.{side}")}
        FROM (SELECT *, unnest(measures) AS cell
              FROM read_json({quote_text(str(file))}, format = 'newline_delimited', columns = {_GROUP_SHAPE}))"""


def _about(pair: Pair, key: dict[str, str]) -> str:
    texts = {**pair.model_dump(include={"target", "source_table", "target_table"}), "aggregate": pair.check}
    members = ", ".join(f"{quote_text(name)}, {value}" for name, value in key.items())
    named = (f"{quote_text(text) if text else 'NULL'} AS {name}" for name, text in texts.items())
    return f"{', '.join(named)}, json_object({members})::VARCHAR AS key"


def _values(values: str, masked: str, rows: str) -> str:
    return ", ".join(
        f"""{values}.{side} AS {side}_value, {rows.format(side=side)} AS {side}_rows,
            CASE WHEN {rows.format(side=side)} = 0 THEN 'absent' WHEN {masked} THEN 'masked'
                 WHEN {masked} IS NULL THEN 'present' WHEN {values}.{side} IS NULL THEN 'null' ELSE 'value' END
            AS {side}_is"""
        for side in Side
    )
