"""`summary.json`, for scripts. It holds counts and no row values."""

import json
from typing import Any

from ..engine.model import (
    AggregateResult,
    AuditResult,
    GroupState,
    LeftOut,
    RowOutcome,
    Side,
    Status,
    TableResult,
    Verdict,
)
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
        "is_partial": result.is_partial,
        "error": "\n".join(reason.text for reason in result.reasons if reason.verdict is Verdict.ERROR) or None,
        "targets": [_target(result, name) for name in result.targets],
        "unassigned_rows": result.unassigned,
        "notes": result.notes,
        "schema": [item.model_dump(exclude={"version"}) for item in drift],
        "tables": [_table(table) for table in result.tables],
        "aggregates": [_aggregate(check) for check in result.aggregates],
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
        **rows.pair.model_dump(exclude={"repeat", "check"}),
        "verdict": table.verdict,
        "error": table.error,
        "counts": _counts(rows),
        "history": table.history,
        "kept_from": rows.kept_from,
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
        "findings": [f"../{path}" if rows.kept_from else _beside_summary(path) for path in rows.findings_files],
    }


def _aggregate(check: AggregateResult) -> dict[str, Any]:
    outcome, rows = check.outcome, check.outcome.drill_down
    return {
        "name": check.pair.check,
        **check.pair.model_dump(exclude={"repeat", "check"}),
        "verdict": check.verdict,
        "error": check.error,
        "groups_checked": outcome.groups_checked,
        "groups_off": outcome.groups_off,
        "groups_within_tolerance": outcome.groups.get(GroupState.WITHIN_TOLERANCE, 0),
        "groups_empty": outcome.groups.get(GroupState.EMPTY, 0),
        "window": outcome.method.window if outcome.method else None,
        "reasons": [reason.text for reason in check.reasons],
        "groups": outcome.groups_file and _beside_summary(outcome.groups_file),
        "drill_down": rows and {"counts": _counts(rows), "findings": list(map(_beside_summary, rows.findings_files))},
    }


def _counts(rows: RowOutcome) -> dict[str, int]:
    sides = {f"{side}_rows": rows.rows[side] for side in Side}
    return sides | {str(status): rows.count(status) for status in Status}


def _beside_summary(path: str) -> str:
    return path.partition("/")[2]
