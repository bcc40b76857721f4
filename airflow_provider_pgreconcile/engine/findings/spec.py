"""All that the row diff of one table needs, settled before any row is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..config import Accept, TableEntry
from ..diff.queries import ROUTES, Queries, Selection, Sieve
from ..errors import AuditError
from ..model import Both, Owner, Pair, Shard, Side, Unit, digest
from .coverage import covered_sql
from .past import Past
from .tools import Tools


@dataclass(frozen=True)
class TableSpec:
    unit: Unit
    pair: Pair
    past: Past
    accept: Sequence[Accept]
    runs_old_filters: bool = True

    @staticmethod
    def of(unit: Unit, pair: Pair, queries: Queries, tools: Tools) -> TableSpec:
        """An aggregate's drill-down has no past, and nothing in it is accepted."""
        config, run = tools.config, unit.run
        entry = _signature(queries.comparison.entry, queries.digest_key)
        database = digest(*config.identities_of(pair.target))
        owner = Owner(database=database, entry=entry, position=unit.rank[0], map_index=run.map_index, dag_run=run.owner)
        past = Past(queries, pair, unit.shard, owner)
        if unit.check:
            return TableSpec(unit, pair, past, ())
        baselines, repairs = tools.history.baselines(pair), tools.history.repaired(pair)
        rivals = {_signature(one, queries.digest_key) for one in config.tables} if unit.rank[1] > 1 else {entry}
        past = replace(past, rivals=rivals, entries=unit.rank[1], baselines=baselines, repairs=repairs)
        if run.is_recheck and past.own not in past.predecessors:
            raise AuditError("No run has compared this table under today's config. Run the audit first.")
        return TableSpec(unit, pair, past, config.accept)

    @cached_property
    def queries(self) -> Queries:
        """With the facts about each row that `reconcile` will ask for."""
        plain, comparison = self.past.queries, self.past.queries.comparison
        facts = {"covered": Both.of(lambda side: covered_sql(self.past, side, self.runs_old_filters))}
        if self.keeps_digests_of:
            facts["key_hash"] = Both.of(lambda side: plain.hash_of(comparison.key, side))
        if comparison.primary_key:
            facts["primary"] = Both.of(lambda side: plain.hash_of(comparison.primary_key, side))
        return plain.for_rows_of(comparison, **{name: sql for name, sql in facts.items() if sql != Both("0", "0")})

    @property
    def is_audit(self) -> bool:
        """Only that leaves a baseline."""
        return not (self.unit.check or self.unit.run.is_recheck)

    @property
    def looks_at_all(self) -> bool:
        """A recheck looks at the open keys alone. But without a key, a row that is edited becomes another row."""
        is_open = any(baseline.open for baseline in self.past.predecessors)
        return not self.unit.run.is_recheck or (self.past.queries.comparison.keyless and is_open)

    @property
    def selection(self) -> Selection:
        if not self.looks_at_all:
            flagged = (self.past.flagged(one).buckets for one in self.past.predecessors if one.open)
            return (*self.shard, Sieve(0, ROUTES, {route for routes in flagged for route in routes}))
        return self.shard

    @property
    def shard(self) -> Selection:
        number, of = self.unit.shard
        if not self.past.queries.comparison.can_be_sharded:  # so the first takes all
            return (Sieve(0, ROUTES, ()),) if number else ()
        return (Sieve(0, ROUTES, range(number, ROUTES, of)),)

    @property
    def keeps_digests_of(self) -> Side | None:
        """The side whose keys, unless they differ, are on both sides."""
        comparison = self.past.queries.comparison
        is_wanted = comparison.entry.mismatch_grace and not (
            comparison.keyless or self.unit.check or comparison.method().masks_key
        )
        return [*comparison.may_lack, Side.SOURCE][0] if is_wanted and len(comparison.may_lack) < len(Side) else None

    def without_old_filters(self) -> TableSpec | None:
        """None unless its queries hold SQL that is no longer in the config."""
        other = replace(self, runs_old_filters=False)
        return other if other.queries.facts != self.queries.facts else None


def basis_of(queries: Queries, databases: Both[str], accept: Sequence[Accept], pair: Pair) -> str:
    """A digest of all that findings depend on, beside the rows themselves."""
    accepted = [entry.pin_id() for entry in accept if entry.covers_rows_of(pair)]
    until = str(queries.comparison.entry.until)
    return digest(queries.scope(Shard()).model_dump(), queries.hashing, tuple(databases), accepted, until)


def _signature(entry: TableEntry, secret: str) -> str:
    return digest(secret, *map(entry.conditions, Side), entry.columns, entry.exclude_columns)
