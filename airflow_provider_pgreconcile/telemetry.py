"""A run's result as metrics, and as lineage."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import Stats
from airflow.sdk import conf

from .engine.model import AuditResult, Side, Status, TableResult, Verdict
from .engine.names import TableReference
from .engine.store import safe_name
from .engine.verdict.partial import was_compared

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage

_BACKENDS_WITH_TAGS = ("otel_on", "statsd_datadog_enabled", "statsd_influxdb_enabled")


def send_metrics(result: AuditResult) -> None:
    has_tags = any(conf.getboolean("metrics", option, fallback=False) for option in _BACKENDS_WITH_TAGS)

    def gauge(metric: str, value: int, **tags: str) -> None:
        tags = {tag: _as_tag(text) for tag, text in {"audit": result.run.name, **tags}.items()}
        if has_tags:
            Stats.gauge(f"pgreconcile.{metric}", value, tags=tags)
        else:
            Stats.gauge(".".join(["pgreconcile", metric, *tags.values()])[:250], value)

    gauge("verdict", result.verdict.rank)
    gauge("targets_offline", len(result.offline))
    entries: dict[tuple[str, str], list[TableResult]] = {}
    for table in result.tables:
        entries.setdefault((table.pair.target, table.pair.source_table), []).append(table)
    for (target, name), tables in entries.items():
        gauge("table_verdict", max(table.verdict.rank for table in tables), target=target, table=name)
        for status in Status if all(table.rows.method for table in tables) else ():  # unchecked is not zero
            count = sum(table.rows.count(status) for table in tables)
            gauge("keys", count, target=target, table=name, status=str(status))
    for check in result.aggregates:
        if check.outcome.method:
            gauge("groups_off", check.outcome.groups_off, target=check.pair.target, check=str(check.pair.check))


def _as_tag(text: str) -> str:
    return safe_name(text).replace(".", "_")


def lineage_of(result: AuditResult) -> OperatorLineage[Any, Any]:
    """Both tables of each pair are inputs, and both carry the pair's assertions."""
    from airflow.providers.openlineage.extractors import OperatorLineage
    from openlineage.client.event_v2 import InputDataset
    from openlineage.client.facet_v2 import data_quality_assertions_dataset as quality

    assertions: dict[tuple[str, str], list[quality.Assertion]] = {}
    for part in result.parts:
        if not was_compared(part) and part.verdict.rank < Verdict.FAIL.rank:
            continue  # what went unchecked is no success
        claims: list[tuple[str, bool, str | None]] = [
            (part.pair.check or "audit", part.verdict.rank < Verdict.FAIL.rank, None)
        ]
        if isinstance(part, TableResult) and was_compared(part) and (method := part.rows.method):
            claims += [(f"no_{status}", not part.rows.count(status), None) for status in Status if status.is_real]
            claims += [("values_agree", name not in part.rows.mismatches_by_column, name) for name in method.columns]
        for side in Side:
            address = result.addresses.get(part.pair.target if side is Side.TARGET else side)
            table = TableReference.parse(getattr(part.pair, f"{side}_table"))
            if address and table.schema and not table.is_pattern:
                server, _, database = address.rpartition("/")
                dataset = f"postgres://{server}", f"{database}.{table.schema.text}.{table.table.text}"
                assertions.setdefault(dataset, []).extend(
                    quality.Assertion(f"pgreconcile.{part.pair.target}.{name}", success, column)
                    for name, success, column in claims
                )
    return OperatorLineage(
        inputs=[
            InputDataset(
                *dataset, inputFacets={"dataQualityAssertions": quality.DataQualityAssertionsDatasetFacet(own)}
            )
            for dataset, own in assertions.items()
        ]
    )
