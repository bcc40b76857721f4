"""Operators import the engine only when they run, so that parsing a DAG stays quick."""

from .diff import PgAggregateCheckOperator, PgSchemaDiffOperator, PgTableDiffOperator
from .plan import PgReconcilePlanOperator
from .reconcile import PgReconcileOperator
from .repair import PgRepairOperator
from .report import PgReconcileReportOperator

__all__ = [
    "PgAggregateCheckOperator",
    "PgReconcileOperator",
    "PgReconcilePlanOperator",
    "PgReconcileReportOperator",
    "PgRepairOperator",
    "PgSchemaDiffOperator",
    "PgTableDiffOperator",
]
