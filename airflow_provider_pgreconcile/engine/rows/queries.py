"""The SQL that the row diff sends to Postgres."""

from __future__ import annotations

import base64
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import AuditError
from ..model import Both, Side, Snapshot
from ..postgres.catalog import Server
from ..postgres.session import set_locally
from ..postgres.snapshot import digest
from ..sqltext import quote_name
from .comparison import Comparison, Field
from .fingerprint import Hasher

ROUTES = 4096
FIRST_ROUTE = 1000  # so that every route prints as four digits

# Compiling takes each process some 10 ms a column, and more past a few dozen. It saves a quarter of a scan.
_ROWS_TO_REPAY_COMPILING = 1_500_000
_MOST_COLUMNS_TO_COMPILE = 60
# Each parallel worker fills buckets of its own, which must then be merged.
_ROWS_PER_BUCKET_TO_REPAY_A_WORKER = 32


@dataclass(frozen=True)
class Sieve:
    """Lets through the keys that fall in some of `size` buckets. Each level deals the keys out afresh."""

    level: int
    size: int
    buckets: Collection[int]

    @property
    def share(self) -> float:
        return len(self.buckets) / self.size

    @staticmethod
    def from_bitmap(bitmap: str) -> Sieve:
        """Of routes."""
        bits = int.from_bytes(base64.b64decode(bitmap), "little")
        return Sieve(0, ROUTES, [route for route in range(bits.bit_length()) if bits >> route & 1])

    def bitmap(self) -> str:
        bits = bytearray((self.size + 7) // 8)
        for bucket in self.buckets:
            bits[bucket >> 3] |= 1 << (bucket & 7)
        return base64.b64encode(bits).decode()


Selection = tuple[Sieve, ...]


class Queries:
    def __init__(self, comparison: Comparison, servers: Both[Server], digest_key: str) -> None:
        self.comparison = comparison
        self.servers = servers
        transcode = servers.source.encoding != servers.target.encoding
        # Postgres' own hashes depend on the processor's byte order.
        portable = servers.source.hash_probe != servers.target.hash_probe
        sha256 = portable or comparison.entry.fingerprint == "sha256"
        self._fresh = Hasher(secrets.token_bytes(32), sha256, transcode)
        self._digests = Hasher(bytes.fromhex(digest_key), sha256, transcode).for_purpose("digest")
        self._buckets = Hasher(bytes.fromhex(digest_key), portable, transcode)
        forms = [(field.name, *field.forms) for field in comparison.fields]
        self.hashing = digest(digest_key, sha256, portable, transcode, forms, list(map(comparison.unique_on, Side)))
        self._refuse_comparison_with_itself()

    def effort(self, side: Side, rows: int, buckets: int = 1) -> str:
        """Settings for a query that fingerprints this many rows, which the planner cannot judge."""
        compiles = rows >= _ROWS_TO_REPAY_COMPILING and len(self.comparison.fields) <= _MOST_COLUMNS_TO_COMPILE
        workers = self.servers[side].parallel_workers
        if compiles:
            workers = min(workers, rows // _ROWS_TO_REPAY_COMPILING)
        if buckets > ROUTES:
            workers = min(workers, rows // (buckets * _ROWS_PER_BUCKET_TO_REPAY_A_WORKER))
        return set_locally(
            {"jit_above_cost": "0" if compiles else "-1", "max_parallel_workers_per_gather": str(workers)}
        )

    def bucket_sums(self, side: Side, selection: Selection, level: int, size: int, fingerprint: str) -> str:
        """The number of rows, and for each bucket that holds any its number and the sum of its fingerprints."""
        return f"""
            SELECT coalesce(sum(n), 0)::int8,
                   coalesce(string_agg(int4send(bucket::int4) || int8send((total % {2**63})::int8), ''), '')
            FROM (SELECT {self._bucket(side, level, size)} AS bucket, count(*) AS n, sum({fingerprint}) AS total
                  {self._rows(side, self._passes(side, selection))} GROUP BY 1) buckets"""

    def fingerprint(self, side: Side, fields: Sequence[Field]) -> str:
        return self._fresh.of_row(fields, side)

    def fingerprint_since(self, side: Side, before: Snapshot) -> str:
        """The fingerprint of a row that may have been written since; of any other, just that of its key.

        The sums then differ for a key that is on one side, or written on one side, or written on both but not alike.
        """
        xmin = f"{quote_name(self.comparison.tables[side].name.table)}.xmin"
        # Long-frozen ids may wrap into the range, which costs only their hashing.
        written = f"age({xmin}) <= (SELECT age('{before.xmin % 2**32}'::xid))"
        key = self._fresh.for_purpose("key").of_row(self.comparison.key, side)
        return f"CASE WHEN {written} THEN {self.fingerprint(side, self.comparison.fields)} ELSE {key} END"

    def first_rows(self, side: Side, order: Sequence[str], limit: int) -> str:
        table = self.comparison.tables[side].name.table
        by_index = ", ".join(quote_name(table, column) for column in order)
        return f"{self._sample(side, [self.comparison.fields], [])} ORDER BY {by_index} LIMIT {limit}"

    def sample(self, side: Side, selection: Selection) -> str:
        """Each selected row's key hash, and a short hash of each of its columns."""
        return self._sample(side, [[field] for field in self.comparison.fields], self._passes(side, selection))

    def distinct_keys(self, side: Side, selection: Selection) -> str:
        forms = (field.forms[side] for field in self.comparison.key)
        key = ", ".join(f'({form.value}) COLLATE "C"' if form.carrier == "text" else form.value for form in forms)
        return f"SELECT count(*) FROM (SELECT DISTINCT {key} {self._rows(side, self._passes(side, selection))}) keys"

    def fetch(self, side: Side, fields: Sequence[Field], selection: Selection, unless: Selection | None) -> str:
        """Each row's route, xmin and digest, then the fields. A key has the same route on both sides."""
        table = self.comparison.tables[side]
        columns = [
            f"{self._bucket(side, 0, ROUTES)} + {FIRST_ROUTE}",
            f"{quote_name(table.name.table)}.xmin" if table.has_xmin else "NULL",
            self._digests.of_row(self.comparison.fields, side),
            *(field.forms[side].text for field in fields),
        ]
        conditions = self._passes(side, selection)
        if unless:
            conditions.append(f"NOT ({' AND '.join(self._passes(side, unless))})")
        return f"SELECT {', '.join(columns)} {self._rows(side, conditions)}"

    def _refuse_comparison_with_itself(self) -> None:
        comparison = self.comparison
        sides: list[Both[Any]] = [
            self.servers.map(lambda server: server.identity),
            comparison.tables.map(lambda table: table.name),
        ]
        sides += [comparison.filters, *(field.forms for field in comparison.fields)]
        if all(source == target for source, target in sides):
            raise AuditError("The source and the target are the very same table. Check both connections.")

    def _sample(self, side: Side, groups: Sequence[Sequence[Field]], conditions: list[str]) -> str:
        hashes = ", ".join(f"({self._fresh.of_row(group, side)} & 32767)::int2" for group in groups)
        key = self._fresh.of_key(self.comparison.key, side)
        return f"SELECT {key}, ARRAY[{hashes}] {self._rows(side, conditions)}"

    def _bucket(self, side: Side, level: int, size: int) -> str:
        if size == 1:
            return "0::int8"
        return f"({self._buckets.for_purpose(f'level {level}').of_key(self.comparison.key, side)} & {size - 1})"

    def _passes(self, side: Side, selection: Selection) -> list[str]:
        return [
            f"get_bit(decode('{sieve.bitmap()}', 'base64'), {self._bucket(side, sieve.level, sieve.size)}) = 1"
            if sieve.buckets
            else "false"
            for sieve in selection
            if sieve.share < 1
        ] or ["true"]

    def _rows(self, side: Side, conditions: list[str]) -> str:
        table, own_filter = self.comparison.tables[side], self.comparison.filters[side]
        relations = [quote_name(*table.name)]
        if own_filter and side is Side.TARGET and (aliases := self._source_names_on_target()):
            relations.append(f'LATERAL (SELECT {aliases}) "source names"')
        where = " AND ".join([own_filter or "true", *conditions])
        return f"FROM {', '.join(relations)} WHERE {where}"

    def _source_names_on_target(self) -> str:
        """Filters use the source's column names. Where the target has that name too, Postgres calls it ambiguous."""
        table = self.comparison.tables.target.name.table
        renamed = {name: mapped for name, mapped in self.comparison.pairing.counterparts.items() if name != mapped}
        return ", ".join(f"{quote_name(table, mapped)} AS {quote_name(name)}" for name, mapped in renamed.items())
