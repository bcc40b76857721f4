"""Logical replication into or out of a table that is written. A key that it finds taken halts it for good."""

from __future__ import annotations

import time
from typing import NamedTuple

from ..couple import Couple
from ..errors import AuditError
from ..model import Both, Side, TableName
from ..postgres.catalog import oids_of
from ..postgres.session import Rows
from ..postgres.snapshot import LSN
from ..postgres.tables import FAMILY

_SECONDS_BETWEEN_LOOKS = 0.2
_THIS_DATABASE = "(SELECT oid FROM pg_database WHERE datname = current_database())"
# By name, since a role may be unable to read a subscription's oid on Postgres 13.
_SUBSCRIPTIONS_QUERY = f"""
SELECT subname::text, subslotname::text, subenabled, bool_and(srsubstate IN ('r', 's'))
FROM pg_subscription JOIN pg_stat_subscription USING (subname) JOIN pg_subscription_rel ON srsubid = subid
WHERE subdbid = {_THIS_DATABASE} AND srrelid IN (SELECT family.oid FROM ({{tables}}) t,
    LATERAL {FAMILY.format(table="coalesce(pg_partition_root(t.oid), t.oid)")} family)
GROUP BY 1, 2, 3 ORDER BY 1"""
_SLOTS_QUERY = f"""
SELECT slot_name::text, (confirmed_flush_lsn - '0/0')::int8 FROM pg_replication_slots WHERE datoid = {_THIS_DATABASE}"""


class Subscription(NamedTuple):
    name: str
    slot: str | None
    is_enabled: bool
    has_copied: bool  # the table's first rows


class Subscriptions:
    """A subscription is known to come from the other side by its slot there."""

    def __init__(self, couple: Couple, tables: Both[TableName], to: Side, lsn: int | None) -> None:
        """`lsn` is how far the giving side had got when its rows were compared. By default that is now."""
        self._couple = couple
        self._to = to
        self._lsn = lsn
        self._queries = tables.map(lambda name: _SUBSCRIPTIONS_QUERY.format(tables=oids_of([name])))
        if (giver := couple.catalogs[to.other].tables.get(tables[to.other])) and not giver.stored_here:
            self._queries = Both(self._queries[to], self._queries[to])  # behind a view, they go by the table's name
        own = Both.of(lambda side: [Subscription(*row) for row in self._ask(side, self._queries[side])])
        self.exist = any(own)
        slots = Both.of(lambda side: [name for name, _ in self._ask(side, _SLOTS_QUERY)] if self.exist else [])
        self._incoming = [one.name for one in own[to] if one.slot in slots[to.other]]
        self.why_not_insert: str | None = None
        if outgoing := [one.name for one in own[to.other] if one.slot in slots[to]]:
            self.why_not_insert = (
                f"subscription {outgoing[0]} would bring it back to the {to.other}, and halt on its key; "
                f"move the row to the {to} by hand"
            )
        elif own[to] and not self._incoming and (own[to.other] or slots[to.other] or self._is_standby(to.other)):
            self.why_not_insert = (
                f"subscription {own[to][0].name} may still bring it from another server; repair from its publisher"
            )

    def wait(self) -> None:
        """Until all that was on its way has arrived. What differs then is no longer for replication to mend."""
        deadline = time.monotonic() + self._couple.config.lock_timeout.total_seconds()
        while behind := self._behind():
            if disabled := [one.name for one in behind if not one.is_enabled]:
                raise AuditError(
                    f"Subscription {disabled[0]} is disabled, and has changes still to bring. A write could halt it. "
                    "Enable it, and repair again."
                )
            if time.monotonic() > deadline:
                raise AuditError(
                    f"Subscription {behind[0].name} has not caught up with the audit within lock_timeout. "
                    "A write could halt it. See that it runs, and repair again."
                )
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        self._incoming = []

    def _behind(self) -> list[Subscription]:
        if not self._incoming:
            return []
        to = self._to
        self._lsn = self._lsn or self._ask_afresh(to.other, f"SELECT coalesce({LSN}, 0)")[0][0]
        confirmed = {slot: lsn for slot, lsn in self._ask_afresh(to.other, _SLOTS_QUERY) if lsn}
        incoming = (Subscription(*row) for row in self._ask_afresh(to, self._queries[to]) if row[0] in self._incoming)
        return [one for one in incoming if not one.has_copied or confirmed.get(one.slot, 0) < self._lsn]

    def _is_standby(self, side: Side) -> bool:
        return bool(self._ask(side, "SELECT pg_is_in_recovery()")[0][0])

    def _ask(self, side: Side, query: str) -> Rows:
        return self._couple.catalogs[side].read(query)[0]

    def _ask_afresh(self, side: Side, query: str) -> Rows:
        with self._couple.pools[side].session() as session:
            session.begin("SELECT")
            return session.query(query, "ROLLBACK")[0]
