"""The row diff of one pair of tables, step by step. docs/engine.md explains the method."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Protocol, TypeVar

from ..diff.large import LargeValues
from ..diff.queries import Selection
from ..diff.reader import Reader
from ..diff.workbench import Desk
from ..errors import AuditError, ConnectionFailedError
from ..findings.spec import TableSpec
from ..findings.table import Findings
from ..findings.tools import Tools
from ..model import Both, RowOutcome, Side
from ..postgres.tables import Table
from ..scratch import scratch_folder
from ..sqltext import quote_text
from .look import Look
from .lookup import hidden_copies, look_up, where_to_find
from .outcome import left_empty, outcome_of
from .settle import Settling

T = TypeVar("T")
Comparing = Generator[float, None, RowOutcome]  # yields the seconds that it has to wait


class Read(Protocol):
    def __call__(self, work: Callable[[Reader], T], may_share: bool = False) -> T:
        """Calls the work with a link, and again if that is lost. It `may_share` the source's snapshot with others."""


@dataclass(frozen=True)
class _FirstLook:
    look: Look
    findings: Findings
    settling: Settling | None


def compare_table(spec: TableSpec, tools: Tools, read: Read, equal: Look | None = None) -> Comparing:
    """`equal` is a look that has already shown the two to be so."""
    with ExitStack() as resources:
        scratch = cache(lambda: resources.enter_context(scratch_folder()))
        if equal:
            first = _FirstLook(equal, Findings(spec, equal.snapshots, tools, scratch, LargeValues(scratch)), None)
        else:
            try:
                first = read(partial(_look_first, spec, tools, scratch), may_share=True)
            except AuditError as error:
                # A filter that has left the config need not work any more.
                if isinstance(error, ConnectionFailedError) or not (plainer := spec.without_old_filters()):
                    raise
                first = read(partial(_look_first, spec := plainer, tools, scratch), may_share=True)
        if first.settling:
            yield from _settle(spec, tools, read, first)
        try:
            _follow(spec, tools, read, first, scratch)
            has_rows = Both(False, False)
            if any(spec.queries.comparison.filters) and left_empty(spec, first.look, has_rows):
                has_rows = read(partial(_has_any_rows, spec))  # its last rows may only have left the filter
        except ConnectionFailedError as error:
            if found := first.findings.recorder.open:  # a target's grace must not make findings vanish
                raise AuditError(f"The link failed after {found:,} finding(s). {error}") from None
            raise
        return outcome_of(spec, tools, first.look, first.findings, has_rows)


def next_step(diff: Comparing) -> float | RowOutcome:
    try:
        return float(next(diff))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def new_look(spec: TableSpec, tools: Tools, large: LargeValues) -> Look:
    def announce(activity: str, rows: int) -> None:
        cost = scan_cost(spec.queries.comparison.tables.source, rows)
        tools.progress.advance((spec.pair, spec.unit.shard), f"{spec.pair}: {activity}", cost)

    digests_of = spec.keeps_digests_of if spec.is_audit else None
    return Look(spec.queries, spec.selection, tools.tuning, large, announce, spec.looks_at_all, digests_of)


def scan_cost(table: Table, rows: int) -> float:
    """Nominal seconds for fingerprinting this many of a table's rows."""
    return 0.005 + table.estimated_rows * 1e-7 + rows * len(table.columns) * 6e-8


def _look_first(spec: TableSpec, tools: Tools, scratch: Callable[[], Path], reader: Reader) -> _FirstLook:
    comparison, large = spec.queries.comparison, LargeValues(scratch)
    look = new_look(spec, tools, large)
    may_differ = look.locate(reader, spec.past if comparison.entry.incremental and spec.is_audit else None)
    findings = Findings(spec, look.snapshots, tools, scratch, large)
    if not may_differ:
        return _FirstLook(look, findings, None)
    scratch()  # before the two sides' threads could each make one
    # A shared snapshot may be minutes old, and what has been written and synced since would look like a finding.
    if not (comparison.entry.settle or reader.shared):
        look.classify(tools.bench, findings.add)
        return _FirstLook(look, findings, None)
    folder = Path(mkdtemp(dir=scratch()))
    settling = Settling(comparison.entry.settle, folder, findings.acceptances.would_accept, comparison.keyless)
    look.classify(tools.bench, settling.add)
    with tools.bench.desk((), large=True) as desk:
        settling.end_look(desk)
    return _FirstLook(look, findings, settling)


def _settle(spec: TableSpec, tools: Tools, read: Read, first: _FirstLook) -> Generator[float, None, None]:
    settling, findings = first.settling, first.findings
    assert settling is not None

    def look_again(reader: Reader) -> None:
        flagged = settling.begin_look()
        whole = spec.queries.comparison.local_key or settling.may_be_edits  # a local key's routes are not Postgres'
        look = Look(spec.queries, spec.shard if whole else (flagged,), tools.tuning, findings.large, whole=False)
        if look.locate(reader):
            look.classify(tools.bench, settling.add)
        findings.now = look.snapshots
        with tools.bench.desk((), large=True) as desk:
            settling.end_look(desk)

    while not settling.is_over:
        yield settling.pace.seconds_to_wait
        tools.progress.advance((spec.pair, spec.unit.shard), f"{spec.pair}: settling", 0.005)
        try:
            read(look_again)
        except ConnectionFailedError:  # a target's grace must not make findings vanish
            settling.give_up()
    with tools.bench.desk((), large=True) as desk:
        for differences in settling.findings():
            findings.add(desk, differences)
        first.look.gain(*settling.gained(desk))


def _follow(spec: TableSpec, tools: Tools, read: Read, first: _FirstLook, scratch: Callable[[], Path]) -> None:
    """Looks past the filter: for copies that it hides, and for the findings that the comparison has not met again."""
    queries, look, findings, numbers = spec.queries, first.look, first.findings, count()

    def save(desk: Desk, query: str) -> Path:
        file = scratch() / f"looked-up-{next(numbers)}.parquet"
        desk.run(f"COPY ({query}) TO {quote_text(str(file))} (FORMAT parquet, ROW_GROUP_SIZE 10000)")
        return file

    def find(where: tuple[Selection, Both[str]]) -> str | None:
        scratch()
        return read(lambda reader: look_up(reader, queries, where, tools, findings.large, save))

    for side in queries.comparison.may_lack:
        if (
            look.allowed[side.other]
            and queries.comparison.filters[side]
            and queries.comparison.pairing.unique_key(side)
        ):
            hidden = read(
                partial(hidden_copies, queries=queries, shard=spec.shard, side=side, most=look.rows[side.other])
            )
            if hidden and (found := find(((), hidden))):
                with tools.bench.desk((), large=True) as desk:
                    findings.add_hidden(desk, found)
    if findings.previous.table and findings.inherited:
        with tools.bench.desk((), large=True) as desk:
            unmet = findings.unmet(desk)
            where = where_to_find(desk, queries, unmet) if unmet else None
        looked_up = find(where) if where else None
        with tools.bench.desk((), large=True) as desk:
            findings.close(desk, looked_up)


def _has_any_rows(spec: TableSpec, reader: Reader) -> Both[bool]:
    for side in Side:
        reader.begin(side, "SELECT", [spec.queries.comparison.tables[side]])
    return reader.ask(lambda side: [spec.queries.has_any_row(side)], last=True).map(lambda answer: answer[0][0][0])
