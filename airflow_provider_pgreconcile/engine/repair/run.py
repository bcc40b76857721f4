"""A repair or an undo, over all targets: plan each table, order the plans, and then write them or only count."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from ..audit import Audit
from ..couple import Couple
from ..errors import AuditError
from ..lanes import attempt
from ..model import AuditResult, Failure, Pair, Plan, RepairResult, Side, TableName, TableRepair, TableResult, Unit
from ..names import TableReference
from ..private import open_private
from ..scratch import scratch_folder
from ..store import new_run, safe_name
from . import create
from .changes import Account, TablePlan
from .choices import Request
from .dry_runs import DryRuns
from .findings import pick_findings
from .journal import Header, Journal
from .order import order_rows, parents_first, steps
from .script import script_for
from .tables import PairRepair
from .undo import plan_undo
from .writer import write_plans

_ROWS_AT_A_TIME = 100_000  # over all targets


class Repair:
    """One id and one journal, which `sync` uses for several steps. Each step may get a new `Audit`."""

    def __init__(self, name: str, request: Request, only: Sequence[str] = ()) -> None:
        self.request = request
        self.id = new_run(name).id
        try:
            self._only = [TableReference.parse(typed) for typed in only]
        except ValueError as error:
            raise AuditError(str(error)) from None
        self._resources = ExitStack()
        self._folder = self._resources.enter_context(scratch_folder())
        self._journal: Journal | None = None
        self._accounts: list[Account] = []
        self._plans: list[TablePlan] = []
        self._errors: list[str] = []
        self._statements: dict[str, list[str]] = {}  # by target
        self._to_create: set[tuple[str, str]] = set()
        self._uncounted: list[Pair] = []
        self._about: dict[str, str] = {}

    def __enter__(self) -> Repair:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def rows_written(self) -> int:
        return sum(sum(account.result().written.values()) for account in self._accounts)

    def create_missing(self, audit: Audit) -> None:
        def work(couple: Couple) -> None:
            for addition in create.missing_parts(couple, self.request, self._is_chosen):
                statements = addition.statements(couple.catalogs.target)
                if self.request.apply:
                    with couple.pools.target.session() as session:
                        if failure := attempt(partial(create.execute, session, statements)):
                            self._errors.append(f"Cannot add what {addition.name} needs. {failure.message}")
                            continue
                else:
                    self._to_create |= {(couple.target, str(table)) for table in addition.sources}
                self._statements.setdefault(couple.target, []).extend(statements)

        self._for_each_target(audit, work)

    def fill_new_tables(self, audit: Audit) -> None:
        plan = audit.plan(new_run(audit.config.name))

        def work(couple: Couple) -> None:
            repairs = {}
            for unit in (unit for unit in _units(plan, couple) if self._is_chosen(unit.source_table)):
                with suppress(AuditError):  # the repair proper will give the reason, if there is anything to repair
                    if not audit.history.baselines(unit.pair(couple.target)):
                        repair = self._pair_repair(audit, plan, couple, unit, self._account(couple, unit))
                        repairs[repair.plan] = repair
            for one in parents_first(list(repairs)):
                self._guarded(one.account, partial(repairs[one].fill_if_new, self._journal_in(audit)))
                self._accounts += [one.account] * bool(one.account.error or one.account.result().written)

        self._for_each_target(audit, work)

    def repair(self, audit: Audit, audited: AuditResult, shown_by: Sequence[str] = ()) -> None:
        """`shown_by` are the ids of dry runs, if only the rows that those have shown may be written."""
        self._about["run_id"] = audited.run.id
        if unchecked := [
            reason.text
            for reason in audited.reasons
            if reason.verdict == "error" and reason.target in (None, *audit.couples)
        ]:
            self._errors += [f"Run {audited.run.id} is incomplete. {text}" for text in unchecked]
        if not audit.couples.keys() >= audit.config.targets.keys():  # some were asked for by name
            lacking = sorted(audit.couples.keys() - set(audited.targets))
            self._errors += [f"Run {audited.run.id} covers no target '{name}'. Audit it first." for name in lacking]
        for reference in self._only:
            if not any(reference.matches_shown(table.pair.source_table) for table in audited.tables):
                self._errors.append(f"Run {audited.run.id} covers no table '{reference.table.text}'.")
        wanted = [
            table
            for table in audited.tables
            if not table.is_only_kept
            if table.rows.failure or any(tally.status.is_real for tally in table.rows.tallies)
            if table.pair.target in audit.couples or table.pair.target not in audit.config.targets
            if not self._only or any(one.matches_shown(table.pair.source_table) for one in self._only)
        ]
        self._uncounted = [table.pair for table in wanted if table.rows.failure and self._awaits_creation(table)]
        wanted = [table for table in wanted if table.pair not in self._uncounted]
        targets = sorted({table.pair.target for table in wanted} & audit.couples.keys())
        # A lone target may be another database in each run, so a clean run may say nothing about this one.
        called = targets if audit.config.is_fleet else list(audit.couples)
        plan = audit.plan(audited.run, targets=called) if called else Plan(run=audited.run)
        if plan.failure:
            raise AuditError(plan.failure.message)
        if not targets and any(audited.addresses.get(name, own) != own for name, own in plan.addresses.items()):
            raise AuditError(f"Run {audited.run.id} compared other databases. Run the audit again.")
        self._errors += [
            f"The config has no target '{name}' now." for name in {t.pair.target for t in wanted} - set(targets)
        ]
        # No index stops two targets from giving the source two spellings of one key, so each must see the other's.
        normalized = (
            entry for entry in audit.config.tables if any(one.normalizes for one in entry.column_settings.values())
        )
        at_once = 1 if Side.SOURCE in map(self.request.side_for, normalized) else audit.config.max_connections
        at_a_time = _ROWS_AT_A_TIME // max(min(len(targets), at_once), 1)

        def work(couple: Couple) -> None:
            if failure := plan.target_failures.get(couple.target):
                self._errors.append(failure.message)
                return
            tables = (table for table in wanted if table.pair.target == couple.target)
            plans = list(filter(None, [self._plan(audit, plan, couple, table, at_a_time) for table in tables]))
            if shown_by:
                DryRuns(audit.store, audited.run.id, self._folder).restrict(plans, shown_by)
            self._carry_out(audit, couple, plans)

        self._for_each_target(audit, work, targets, at_once)

    def undo(self, audit: Audit, repair_id: str) -> None:
        self._about["undoes"] = repair_id
        journal = Journal.existing(audit.store, repair_id)
        by_table: dict[str, dict[tuple[Side, TableName], dict[str, Header]]] = {}
        for path, header in journal.headers().items():
            by_table.setdefault(header.target, {}).setdefault((header.side, header.table), {})[path] = header
        self._errors += [
            f"The config has no target '{name}' now." for name in by_table.keys() - audit.config.targets.keys()
        ]

        def work(couple: Couple) -> None:
            plans = []
            for (side, table), batches in by_table[couple.target].items():
                account = Account(TableRepair(target=couple.target, table=str(table), side=side), self._folder)
                self._accounts.append(account)
                plan = partial(plan_undo, couple, journal, batches, account, self._folder, self.request.triggers)
                plans.append(self._guarded(account, plan))
            self._carry_out(audit, couple, list(filter(None, plans)))

        self._for_each_target(audit, work, sorted(by_table.keys() & audit.couples.keys()))

    def write_script(self, path: Path) -> list[str]:
        """Returns the tables that it leaves out."""
        lines = script_for(self._plans, self._statements)
        opening = next(lines)
        try:
            with open_private(path) as file:
                file.write(opening.encode())
                file.writelines(map(str.encode, lines))
        except OSError as error:
            raise AuditError(f"Cannot write {path}: {error.strerror}. Choose a folder that exists.") from None
        return [str(plan.account.about) for plan in self._plans if plan.masked and any(plan.changes.values())]

    def save_dry_run(self, audit: Audit) -> None:
        self._about["listing"] = DryRuns(audit.store, self._about["run_id"], self._folder).save(self.id, self._plans)

    def finish(self, audit: Audit) -> RepairResult:
        """Stores the result and the skipped keys beside the journal, if anything was applied."""
        accounts = sorted(self._accounts, key=lambda account: account.about.target)
        journal = self._journal_in(audit)
        for account in accounts:
            failure = audit.config.without_masked_values(Failure(message=account.error) if account.error else None)
            account.error = failure.message if failure else None
        result = RepairResult.model_validate(
            {
                "id": self.id,
                "applied": self.request.apply,
                "statements": [
                    statement if target == Side.TARGET else f"On {target}: {statement}"
                    for target in sorted(self._statements)
                    for statement in self._statements[target]
                ],
                "tables": [account.result() for account in accounts],
                "uncounted": list(map(str, self._uncounted)),
                "errors": self._errors,
                **self._about,
            }
        )
        if not journal.is_empty:
            self._tell_history(audit, journal)
        if self.request.apply and (result.skipped or not journal.is_empty):
            result = result.model_copy(update={"journal": audit.store.location(journal.folder)})
            for number, account in enumerate(accounts):
                if account.skipped_file.exists():
                    name = f"skipped.{number}.{safe_name(account.about.table)}.jsonl"
                    audit.store.upload(account.skipped_file, f"{journal.folder}/{name}")
            audit.store.write_private(f"{journal.folder}/result.json", result.model_dump_json(indent=2).encode())
        return result

    def _tell_history(self, audit: Audit, journal: Journal) -> None:
        plans, now = [plan for plan in self._plans if plan.account.result().written], datetime.now(timezone.utc)
        for plan in plans:
            if plan.findings:
                with audit.bench.desk((), large=True) as desk:
                    journal.keep_findings(plan, pick_findings(desk, plan.findings, plan.account.findings_written))
        repaired = [one.model_copy(update={"at": now}) for plan in plans for one in plan.repaired]
        audit.history.add_repairs([one for own in self._accounts for one in own.writes], repaired)

    def _plan(self, audit: Audit, plan: Plan, couple: Couple, table: TableResult, at_a_time: int) -> TablePlan | None:
        unit = next((unit for unit in _units(plan, couple) if unit.pair(couple.target) == table.pair), None)
        unknown = TableRepair(target=couple.target, table=table.pair.target_table, side=Side.TARGET)
        account = self._account(couple, unit) if unit else Account(unknown, self._folder)
        self._accounts.append(account)

        def work() -> TablePlan:
            if table.rows.failure:
                raise AuditError(f"The run could not compare it. {table.rows.failure.message}")
            if not unit:
                raise AuditError("Today's config does not pair these tables. Run the audit again.")
            repair = self._pair_repair(audit, plan, couple, unit, account)
            repair.survey(table.rows, at_a_time, self._journal_in(audit))
            return repair.plan

        return self._guarded(account, work)

    def _pair_repair(self, audit: Audit, plan: Plan, couple: Couple, unit: Unit, account: Account) -> PairRepair:
        choices = self.request.choices_for(audit.config.entry_for(unit))
        account.about = account.about.model_copy(update={"mode": choices.mode})
        return PairRepair(audit, couple, unit, _units(plan, couple), choices, account, self._folder)

    def _account(self, couple: Couple, unit: Unit) -> Account:
        side = self.request.side_for(couple.config.entry_for(unit))
        return Account(TableRepair(target=couple.target, table=str(couple.names(unit)[side]), side=side), self._folder)

    def _carry_out(self, audit: Audit, couple: Couple, plans: list[TablePlan]) -> None:
        plans = parents_first(plans)
        for plan in plans:
            order_rows(plan)
        self._plans += plans
        if self.request.apply:
            write_plans(couple.pools, self._journal_in(audit), plans, self._folder)
        for plan, action in () if self.request.apply else steps(plans):
            for batch in plan.batches(action):
                plan.account.count_written(action, batch)

    def _for_each_target(
        self, audit: Audit, work: Callable[[Couple], None], targets: Sequence[str] | None = None, at_once: int = 0
    ) -> None:
        self._journal_in(audit)
        chosen = audit.couples if targets is None else targets
        failures = audit.for_each_target(
            chosen, lambda couple: attempt(partial(work, couple)), at_once or audit.config.max_connections
        )
        self._errors += [one.message for one in failures.values() if one and not audit.config.excuses(one)]

    def _journal_in(self, audit: Audit) -> Journal:
        self._journal = self._journal or Journal(audit.store, self.id)
        return self._journal

    def _awaits_creation(self, table: TableResult) -> bool:
        return (table.pair.target, table.pair.source_table) in self._to_create

    def _is_chosen(self, table: TableName) -> bool:
        return not self._only or any(reference.matches(table) for reference in self._only)

    @staticmethod
    def _guarded(account: Account, work: Callable[[], TablePlan | None]) -> TablePlan | None:
        outcome = attempt(work)
        if isinstance(outcome, Failure):
            account.error = outcome.message
            return None
        return outcome


def _units(plan: Plan, couple: Couple) -> list[Unit]:
    return [unit for unit in plan.units if couple.target in unit.targets and not unit.shard.number]
