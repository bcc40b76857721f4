"""`summary.json`, for scripts. It holds counts and no row values."""

import json
from typing import Any

from ..engine.model import AuditResult, LeftOut, Side, Status, TableResult, Verdict
from .report import Report


def render_summary(report: Report) -> str:
    result = report.result
    drift = [*result.drift, *(item for table in result.tables for item in table.drift)]
    summary = {
        "format_version": result.format_version,
        "name": result.run.name,
        "run_id": result.run.id,
        "started_at": result.run.started_at.isoformat(),
        "verdict": result.verdict,
        "error": "\n".join(reason.text for reason in result.reasons if reason.verdict is Verdict.ERROR) or None,
        "targets": [_target(result, name) for name in result.targets],
        "unassigned_rows": result.unassigned,
        "notes": result.notes,
        "schema": [item.model_dump() for item in drift],
        "tables": [_table(table) for table in result.tables],
        "aggregates": [],
    }
    return json.dumps(summary, indent=2, ensure_ascii=False) + "\n"


def _target(result: AuditResult, name: str) -> dict[str, Any]:
    return {
        "name": name,
        "status": "offline" if name in result.offline else "online",
        "verdict": result.verdict_of(name),
        "last_seen": result.last_seen[name].isoformat() if name in result.last_seen else None,
        "reasons": [reason.text for reason in result.reasons if reason.target == name],
    }


def _table(table: TableResult) -> dict[str, Any]:
    rows, method = table.rows, table.rows.method
    return {
        **rows.pair.model_dump(exclude={"repeat"}),
        "verdict": table.verdict,
        "error": table.error,
        "counts": {"source_rows": rows.rows.source, "target_rows": rows.rows.target}
        | {str(status): rows.count(status) for status in Status},
        "history": table.history,
        "changed_on": table.changed_on,
        "left_out": {str(reason): rows.left_out.get(reason, 0) for reason in LeftOut},
        "accepted": rows.accepted,
        "settled": rows.settled,
        "odd_one_out": {str(side): rows.odd_one_out.get(side, 0) for side in Side},
        "incremental": rows.incremental,
        "full_scan_because": rows.full_scan_because,
        "key": {"columns": method.key, "origin": method.key_origin} if method else None,
        "reasons": [reason.text for reason in table.reasons],
        "hints": table.hints,
        "findings": [path.partition("/")[2] for path in rows.findings_files],
    }
