"""What a repair wrote, and what was there before. Each batch is a file that is on disk before the batch commits."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..errors import AuditError, did_you_mean
from ..model import FORMAT_VERSION, Action, Record, Repaired, Side, TableName, Triggers
from ..store import REPAIRS_FOLDER, Store
from .changes import TablePlan
from .lines import checksums, pick_each


class Entry(NamedTuple):
    identity: bytes
    after: bytes  # a checksum
    before: bytes


class Header(Record):
    """The first line of a batch's file. Each further line is a checksum, an identity and a line, separated by tabs."""

    format_version: int = FORMAT_VERSION
    target: str
    side: Side
    address: str
    database: str
    table: TableName
    columns: dict[str, str]  # with their types
    identity: list[str]
    masked: list[str]
    action: Action
    transaction: int
    compared: list[str] = []
    triggers: Triggers = Triggers.GUARDED
    exact_xml: bool = False  # else its lines have xml as Postgres prints it
    repaired: list[Repaired] = []


class Journal:
    def __init__(self, store: Store, repair_id: str) -> None:
        self._store = store
        self.folder = f"{REPAIRS_FOLDER}/{repair_id}"
        self._numbers = count()
        self._numbering = threading.Lock()
        self.is_empty = True

    @staticmethod
    def existing(store: Store, repair_id: str) -> Journal:
        if repair_id not in (known := store.repair_ids()):
            hint = did_you_mean(repair_id, known, "`pgreconcile history` lists them.")
            raise AuditError(f"There is no repair '{repair_id}' in {store.location(REPAIRS_FOLDER)}.{hint}")
        return Journal(store, repair_id)

    @staticmethod
    def encode(plan: TablePlan, before: Sequence[bytes], after: Sequence[bytes], action: Action) -> bytes:
        """Takes each row's whole line. One of the two is empty for an insert or a delete."""
        identity = plan.destination.positions(plan.destination.identity)
        identities = pick_each(before if action is Action.DELETE else after, identity)
        return b"\n".join(map(b"\t".join, zip(checksums(after), identities, before, strict=True))) + b"\n"

    def record(self, plan: TablePlan, action: Action, address: str, transaction: int, encoded: bytes) -> None:
        destination, about = plan.destination, plan.account.about
        header = Header(
            target=about.target,
            side=about.side,
            address=address,
            database=plan.database,
            table=destination.table.name,
            columns={name: destination.table.columns[name].declared_type for name in destination.columns},
            identity=list(destination.identity),
            masked=sorted(plan.masked),
            action=action,
            transaction=transaction,
            compared=sorted(plan.compared),
            triggers=plan.triggers,
            exact_xml=destination.exact_xml,
            repaired=[one for one in plan.repaired if not one.is_undone],
        )
        if plan.findings and not plan.account.findings_written:  # all of them, in case the repair is killed
            self.keep_findings(plan, plan.findings)
        with self._numbering:
            path = f"{self.folder}/{next(self._numbers):08}.batch"
        self.is_empty = False
        self._store.write_private(path, header.model_dump_json().encode() + b"\n" + encoded)

    def name_findings(self) -> str:
        return f"{self.folder}/findings.{secrets.token_hex(4)}.parquet"

    def keep_findings(self, plan: TablePlan, file: Path) -> None:
        [repaired] = plan.repaired
        self._store.write_private(repaired.file, file.read_bytes())

    def headers(self) -> dict[str, Header]:
        paths = (f"{self.folder}/{name}" for name in self._store.names_in(self.folder) if name.endswith(".batch"))
        return {path: self._store.parse(Header, path, self._store.read(path).partition(b"\n")[0]) for path in paths}

    def entries(self, path: str, header: Header) -> Iterator[Entry]:
        for line in self._store.read(path).split(b"\n")[1:-1]:
            after, *identity, before = line.split(b"\t", len(header.identity) + 1)
            yield Entry(b"\t".join(identity), after, before)
