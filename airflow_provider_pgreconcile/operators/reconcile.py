from __future__ import annotations

from typing import Any

from airflow.sdk import Context

from ..engine.errors import AuditError
from .base import AuditOperator


class PgReconcileOperator(AuditOperator):
    """Runs the whole audit in one task, writes its reports, and fails on the verdicts `fail` and `error`."""

    def execute(self, context: Context) -> dict[str, Any]:
        from ..engine.model import AuditResult
        from ..runner import run_audit

        run = self.new_run(context)
        try:
            with self.open_audit(run) as audit:
                result = run_audit(audit, run)
        except AuditError as error:
            result = AuditResult(run=run).with_error(error)
        return self.give_verdict(context, result, may_retry=True)
