from __future__ import annotations

from typing import Any

from airflow.sdk import Context

from .verdict import VerdictOperator


class PgReconcileOperator(VerdictOperator):
    """Runs the whole audit in one task, writes its reports, and fails on the verdicts `fail` and `error`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.emit_asset_by_default()

    def execute(self, context: Context) -> dict[str, Any]:
        return self.give_verdict(context, self.audit_everything(context), may_retry=True)
