"""The repair of one pair of tables: from a run's findings, or as a first copy."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from ..audit import Audit
from ..couple import Couple
from ..diff.comparison import Comparison
from ..diff.queries import Queries
from ..errors import AuditError
from ..findings.spec import basis_of
from ..findings.stored import download_findings
from ..model import Action, Both, Mode, Repaired, RowOutcome, Shard, Side, Status, Unit
from ..pairing import Pairing
from ..postgres.catalog import Catalog
from ..postgres.snapshot import read_snapshot, snapshot_query
from ..postgres.tables import Table
from . import refusals
from .changes import Account, TablePlan
from .choices import Choices
from .destination import Destination, Slice
from .fill import fill
from .findings import list_findings, number_findings
from .journal import Journal
from .neighbours import spared_rows
from .subscriptions import Subscriptions
from .survey import Survey
from .transfer import Transfer


def database_of(catalog: Catalog, table: Table, side: Side) -> str:
    [[row]] = catalog.read(snapshot_query(table, catalog.server))
    return read_snapshot(row, table, side).database


def _compared_columns(pairing: Pairing, side: Side) -> set[str]:
    """With those that a computed one reads."""
    columns = [pair.columns[side] for pair in pairing.compared]
    read = {name for column in columns for name in pairing.names_read_by(column.expression or "")}
    own_names = read if side is Side.SOURCE else {pairing.counterparts.get(name, name) for name in read}
    return own_names.union(column.name for column in columns) & pairing.stored[side].columns.keys()


class PairRepair:
    def __init__(
        self,
        audit: Audit,
        couple: Couple,
        unit: Unit,
        units: Sequence[Unit],
        choices: Choices,
        account: Account,
        folder: Path,
    ) -> None:
        """`units` are all of the config's, among which a parent's key may be confirmed."""
        self._audit = audit
        self._couple = couple
        self._pair = unit.pair(couple.target)
        self._choices = choices
        self._folder = folder
        pairing, to = couple.pairing(unit), choices.to
        self._comparison = comparison = Comparison(
            pairing, couple.variables(unit), masked_vars=couple.config.masked_vars
        )
        self._queries = Queries(comparison, couple.servers, audit.store.digest_key, secret=b"")
        refusals.check_key(pairing)
        refusals.check_slice(couple, unit, choices)
        refusals.check_policies(couple, self._queries)

        self._databases = Both.of(lambda side: database_of(couple.catalogs[side], pairing.stored[side], side))
        key = [pair.columns[to].expression or pair.columns[to].name for pair in pairing.key]
        within = Slice(comparison, to) if comparison.filters[to] or comparison.deleted[to] else None
        destination = Destination(couple.catalogs[to], pairing.stored[to], key, within)
        self._transfer = Transfer(pairing, to, destination)
        refusals.check_references(couple, units, pairing, self._transfer, to)

        self.plan = TablePlan(account, destination, folder, pairing.entry.batch_size, choices.triggers)
        if choices.mode is Mode.MIRROR:
            self.plan.spared = spared_rows(couple, unit, units, to)
        self.plan.pair, self.plan.database = self._pair, self._databases[to]
        self.plan.masked = pairing.masked & pairing.tables[to].columns.keys()
        self.plan.compared, self.plan.digest = _compared_columns(pairing, to), self._queries.digest(to)
        if not (comparison.local_key or set(key) <= set(self._transfer.columns)):
            self.plan.derived_key = [field.forms[to].text for field in comparison.key]
        same_version = couple.servers.source.version == couple.servers.target.version
        self.plan.arrives_as_sent = same_version and not self._transfer.converted
        self.plan.reads_in_any_zone = all(one.receiver.type.name for one in self._transfer.converted)
        account.masked_key = [n for n, field in enumerate(comparison.key) if field.settings.mask]

    def survey(self, audited: RowOutcome, rows_at_a_time: int, journal: Journal) -> None:
        if audited.basis != basis_of(self._queries, self._databases, self._couple.config.accept, self._pair):
            raise AuditError("The config or the databases are not those of that run. Run the audit again.")
        if repeated := sum(
            one.count for one in audited.tallies if one.status is Status.DUPLICATE_KEY and not one.accepted
        ):
            raise AuditError(f"It has {repeated:,} duplicate key(s). Remove the repeats, or choose other key_columns.")
        pairing, choices, plan = self._comparison.pairing, self._choices, self.plan
        subscriptions = self._subscriptions(audited.lsn[choices.to.other])
        survey = Survey(self._couple, self._queries, choices, plan, self._transfer, subscriptions)
        refusals.check_mass_delete(pairing.entry, choices, audited, deletes_known_rows=False)
        plan.findings = Path(tempfile.mkdtemp(dir=self._folder), "findings.parquet")
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            files = [Path(scratch, f"{n}.parquet") for n in range(len(audited.findings_files))]
            if not all(map(partial(download_findings, self._audit.store), audited.findings_files, files)):
                raise AuditError("That run's findings have been deleted. Run the audit again.")
            with self._audit.bench.desk((), large=True) as desk:
                number_findings(desk, files, plan.findings)
                list_findings(desk, plan.findings, Path(scratch, "wanted.json"))
            survey.plan(Path(scratch, "wanted.json"), rows_at_a_time)
        refusals.check_mass_delete(pairing.entry, choices, audited, survey.deletes_known_rows)
        if reason := refusals.why_not_values(self._couple, pairing, self._transfer, survey.columns_written):
            raise AuditError(reason)
        if plan.changes[Action.INSERT]:
            refusals.check_computed(pairing, self._transfer, choices.to, plan.destination)
        scope = self._queries.scope(Shard())
        file, hashing, now = journal.name_findings(), self._queries.hashing, datetime.now(timezone.utc)
        plan.repaired = [Repaired(pair=self._pair, side=choices.to, scope=scope, hashing=hashing, file=file, at=now)]

    def _subscriptions(self, lsn: int | None) -> Subscriptions:
        tables = self._comparison.pairing.stored.map(lambda table: table.name)
        return Subscriptions(self._couple, tables, self._choices.to, lsn)

    def fill_if_new(self, journal: Journal) -> None:
        """For an empty table that no run has seen. Whatever this leaves out, the audit after it will find."""
        comparison, to, destination = self._comparison, self._choices.to, self.plan.destination
        key = [pair.columns[to].name for pair in comparison.pairing.key]
        accepts = any(entry.covers_rows_of(self._pair) for entry in self._couple.config.accept)
        selective = accepts or comparison.entry.until or comparison.may_lack or comparison.computed
        unique = comparison.unique_on(to.other) and destination.is_unique and set(key) <= set(self._transfer.columns)
        refers_to_itself = any(one.parent == destination.root for one in destination.parents)
        if selective or not unique or self._transfer.converted or refers_to_itself or destination.has_triggers:
            return
        is_empty = self._couple.catalogs[to].ask(f"SELECT FROM {destination.sql} LIMIT 1") == [[]]
        refused = refusals.why_not_values(self._couple, comparison.pairing, self._transfer, self._transfer.columns)
        if is_empty and not refused and not self._subscriptions(None).exist:
            with self._couple.link() as link:
                fill(link, self.plan, journal, self._queries, self._transfer, key)
