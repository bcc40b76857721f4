"""What the reports are made from."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..engine.model import (
    AggregateResult,
    AuditResult,
    Group,
    Pair,
    RunPoint,
    State,
    Status,
    TableResult,
    Verdict,
    on_target,
)
from ..engine.sample import Finding

_HEADLINE_GROUNDS = 3


@dataclass(frozen=True)
class Report:
    result: AuditResult
    samples: dict[Pair, list[Finding]] = field(default_factory=dict)
    groups: dict[Pair, list[Group]] = field(default_factory=dict)
    html_location: str | None = None
    summary_location: str | None = None
    trend: Sequence[RunPoint] = ()
    commands: Mapping[str, str] = field(default_factory=dict)  # by purpose

    def findings(self, part: TableResult | AggregateResult) -> list[Finding]:
        """The sample of a table or a drill-down, gravest first."""
        found = self.samples.get(part.pair, [])
        if isinstance(part, TableResult) and part.rows.kept_from:
            # Without tallies, what was open is lost with its target.
            now = {"is_new": False} | ({} if part.rows.tallies else {"gone": State.LOST})
            found = [one for one in found if one.gone is not State.VANISHED and one.status.is_real]
            found = [one.model_copy(update=now) for one in found if part.rows.tallies or not one.accepted]
        return sorted(
            found,
            key=lambda one: (
                one.gone is not State.LOST,
                not one.status.is_real,
                one.in_grace,
                bool(one.accepted),
                -one.severity.rank,
                -one.status.rank,
            ),
        )

    def sentence(self) -> str:
        """The first ground for the verdict, and how many more there are."""
        verdict = self.result.verdict
        grounds = [reason.text for reason in self.result.reasons if reason.verdict is verdict]
        for part in sorted(self.result.parts, key=lambda part: -self._gravest(part)):
            subject = on_target(part.pair.check or part.pair.source_table, part.pair.target)
            grounds += [f"{subject}: {reason.text}" for reason in part.reasons if reason.verdict is verdict]
        if not grounds:
            return self.headline()
        first = re.split(r"(?<=[.?])\s", grounds[0])[0].removesuffix(".")
        more = f", and {len(grounds) - 1:,} more {'reasons' if grounds[2:] else 'reason'}" if grounds[1:] else ""
        doubt = "Some data differs, and more may. " if self._grounds(Verdict.FAIL) else "The data may differ. "
        return f"{doubt * (verdict is Verdict.ERROR)}{first}{more}."

    def _gravest(self, part: TableResult | AggregateResult) -> int:
        found = self.samples.get(part.pair, [])
        return max((one.severity.rank for one in found if one.status.is_real and not one.in_grace), default=0)

    def headline(self) -> str:
        """Why the verdict is what it is."""
        result, verdict = self.result, self.result.verdict
        if verdict is Verdict.PASS and result.run.is_recheck:
            resolved = result.history["resolved"]
            keys = f"All {resolved:,} flagged key(s) now agree." if resolved else "No key is flagged."
            return keys + (" The aggregates that were off now agree." if result.aggregates else "")
        if verdict is Verdict.PASS:
            kinds = {"table": len(result.tables), "aggregate check": len(result.aggregates)}
            counted = [f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in kinds.items() if count]
            agree = f"All {' and '.join(counted)} agree" if len(result.parts) != 1 else f"The {counted[0][2:]} agrees"
            forgiven = result.total(Status.SAME_AFTER_NORMALIZATION)
            left_out = sum(sum(table.rows.left_out.values()) for table in result.tables)
            unassigned = sum(result.unassigned.values())
            return (
                f"{agree}{f', {forgiven:,} row(s) only after normalization' if forgiven else ''}."
                + " This run covers only a part of the config." * result.is_partial
                + (f" The config leaves out {left_out:,} row(s)." if left_out else "")
                + (f" {unassigned:,} source row(s) are in no target's slice." if unassigned else "")
            )
        # What could not be checked must not hide what is known to differ.
        grounds = self._grounds(verdict) + self._grounds(Verdict.FAIL) * (verdict is Verdict.ERROR)
        return " ".join(text if text.endswith((".", "?")) else f"{text}." for text in grounds)

    def _grounds(self, verdict: Verdict) -> list[str]:
        result = self.result
        grounds = [reason.text for reason in result.reasons if reason.verdict is verdict]
        if len(grounds) > _HEADLINE_GROUNDS:
            grounds[_HEADLINE_GROUNDS:] = [f"Likewise {len(grounds) - _HEADLINE_GROUNDS:,} more"]
        tables = [part for part in result.parts if any(reason.verdict is verdict for reason in part.reasons)]
        for table in tables[:_HEADLINE_GROUNDS]:
            texts = (reason.text for reason in table.reasons if reason.verdict is verdict)
            grounds.append(
                f"{on_target(table.pair.check or table.pair.source_table, table.pair.target)}: {'; '.join(texts)}"
            )
        if len(tables) > _HEADLINE_GROUNDS:
            grounds.append(f"Likewise {len(tables) - _HEADLINE_GROUNDS:,} more table(s)")
        return grounds
