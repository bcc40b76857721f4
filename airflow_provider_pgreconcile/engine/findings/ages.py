"""DuckDB's SQL for what a finding's age comes to."""

from __future__ import annotations

from datetime import datetime, timedelta

from ..config import RowPolicy, TableEntry
from ..model import MISSING, LeftOut, Side, Status
from .stored import timestamp

_LEAST_TIME_TO_STAY_FRESH = timedelta(days=1)


def in_grace_sql(policy: RowPolicy, now: datetime) -> str:
    """SQL for whether a finding is young enough to be waited for. A conflict never is."""
    missing = f"status IN {tuple(map(str, MISSING))}"
    one_sided_edit = f"status = '{Status.VALUE_MISMATCH}' AND (changed_on IN {tuple(map(str, Side))} OR change = 'new')"
    graces = {missing: policy.missing_grace, one_sided_edit: policy.mismatch_grace}
    cases = (f"({kind} AND {_age(now)} < {grace.total_seconds()})" for kind, grace in graces.items() if grace)
    return f"({' OR '.join(cases) or 'status IS NULL'}) IS TRUE"


def unjudged_counts_sql(entry: TableEntry, now: datetime, is_accepted: str) -> str:
    """Two counts, for `RowOutcome`. A row that is touched every night would otherwise never be judged again."""
    if not entry.until:
        return "0, 0"
    fresh, reported = f"left_out = '{LeftOut.TOO_FRESH}'", "state IS NOT NULL"
    # A fixed time is meant to leave its rows out for good.
    longest = max(entry.missing_grace, _LEAST_TIME_TO_STAY_FRESH).total_seconds()
    always_fresh = f"{_age(now)} > {longest}" if entry.until.age is not None else "false"
    overdue = f"{reported} AND {_age(now)} > {entry.missing_grace.total_seconds()} AND NOT {is_accepted}"
    return f"count(*) FILTER ({fresh} AND ({reported} OR {always_fresh})), count(*) FILTER ({fresh} AND {overdue})"


def _age(now: datetime) -> str:
    return f"epoch({timestamp(now)} - first_seen)"
