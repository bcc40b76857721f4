"""The SQL that the row diff sends to Postgres."""

from __future__ import annotations

import base64
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from ..errors import SameTableError
from ..model import Both, Scope, Shard, Side, Snapshot, digest
from ..postgres.catalog import Server
from ..postgres.forms import Carrier, Form
from ..postgres.session import set_locally
from ..sqltext import quote_name
from .comparison import Comparison, Field
from .fingerprint import Hasher

ROUTES = 4096
LANES = 64  # of a route, by the next bits of the same hash
LARGEST_ROW = 32_000_000  # bytes of text, for a row that is fetched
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
    def of_routes(bits: int) -> Sieve:
        return Sieve(0, ROUTES, [route for route in range(bits.bit_length()) if bits >> route & 1])

    @staticmethod
    def from_bitmap(bitmap: str) -> Sieve:
        return Sieve.of_routes(int.from_bytes(base64.b64decode(bitmap), "little"))

    def bitmap(self) -> str:
        bits = bytearray((self.size + 7) // 8)
        for bucket in self.buckets:
            bits[bucket >> 3] |= 1 << (bucket & 7)
        return base64.b64encode(bits).decode()


Selection = tuple[Sieve, ...]


class Queries:
    def __init__(self, comparison: Comparison, servers: Both[Server], digest_key: str, secret: bytes) -> None:
        """`digest_key` lasts from run to run. `secret` is drawn for each, and is the same for all its targets."""
        self.comparison = comparison
        self.servers = servers
        transcode = servers.source.encoding != servers.target.encoding
        # Postgres' own hashes depend on the processor's byte order.
        portable = servers.source.hash_probe != servers.target.hash_probe
        sha256 = portable or comparison.entry.fingerprint == "sha256"
        self._fresh = Hasher(secret, sha256, transcode)
        self._digests = Hasher(bytes.fromhex(digest_key), sha256, transcode).for_purpose("digest")
        self._buckets = Hasher(bytes.fromhex(digest_key), portable, transcode)
        forms = [(field.name, *field.forms) for field in comparison.fields]
        self.hashing = digest(digest_key, sha256, portable, transcode, forms, list(map(comparison.unique_on, Side)))
        self.routing = digest(digest_key, portable, transcode, forms[: len(comparison.key)])
        self.digest_key = digest_key
        self.facts: dict[str, Both[str]] = {}  # by name: SQL for a further number to fetch with each row
        self._refuse_comparison_with_itself()

    def for_rows_of(self, comparison: Comparison, **facts: Both[str]) -> Queries:
        """It must have the same fields."""
        other = copy(self)
        other.comparison, other.facts = comparison, self.facts | facts
        return other

    def scope(self, shard: Shard) -> Scope:
        return self.comparison.scope(self.servers.map(lambda server: server.address), shard, self.digest_key)

    def effort(self, side: Side, rows: int, buckets: int = 1, parallel: bool = True) -> str:
        """Settings for a query that fingerprints this many rows, which the planner cannot judge."""
        compiles = rows >= _ROWS_TO_REPAY_COMPILING and len(self.comparison.fields) <= _MOST_COLUMNS_TO_COMPILE
        workers = self.servers[side].parallel_workers if parallel else 0
        if compiles:
            workers = min(workers, rows // _ROWS_TO_REPAY_COMPILING)
        if buckets > ROUTES:
            workers = min(workers, rows // (buckets * _ROWS_PER_BUCKET_TO_REPAY_A_WORKER))
        return set_locally(
            {"jit_above_cost": "0" if compiles else "-1", "max_parallel_workers_per_gather": str(workers)}
        )

    def bucket_sums(self, side: Side, selection: Selection, size: int, fingerprint: str, level: int = 0) -> str:
        """The number of rows, and for each bucket that holds any its number and the sum of its fingerprints."""
        # Grouping costs as much as reading the rows does.
        bucket, grouping = (self._bucket(side, level, size), "GROUP BY 1") if size > 1 else ("0", "")
        return f"""
            SELECT coalesce(sum(n), 0)::int8, {_packed(f"total % {2**63}")}
            FROM (SELECT {bucket} AS bucket, count(*) AS n, sum({fingerprint}) AS total
                  {self.comparison.clauses(side, self._passes(side, selection))} {grouping}) buckets"""

    def written_sums(self, side: Side, selection: Selection, before: Snapshot) -> str:
        """For each route with rows that may have been written since: their sum, and a bit for each lane that has one.

        Long-frozen ids may wrap into those, to no harm.
        """
        xmin = f"{quote_name(self.comparison.tables[side].name.table)}.xmin"
        is_written = f"age({xmin}) <= (SELECT age('{before.xmin % 2**32}'::xid))"
        lane = f"({self._bucket(side, 0, ROUTES * LANES)} / {ROUTES})::int4"
        return f"""
            SELECT {_packed(f"total % {2**63}")}, {_packed("lanes")}
            FROM (SELECT {self._bucket(side, 0, ROUTES)} AS bucket, bit_or(1::int8 << {lane}) AS lanes,
                         sum({self.fingerprint(side, self.comparison.fields)}) AS total
                  {self.comparison.clauses(side, [*self._passes(side, selection), is_written])} GROUP BY 1) buckets"""

    def fingerprint(self, side: Side, fields: Sequence[Field]) -> str:
        fingerprint, fence = self._fresh.of_row(fields, side), self.comparison.fence
        if not fence:
            return fingerprint
        # Whether a key is left out depends on both its copies, so a marked row is made to differ, and is fetched.
        marked = self._fresh.for_purpose(f"marked on the {side}").of_row(self.comparison.key, side)
        return f"CASE WHEN {fence.marks[side]} > 0 THEN {marked} ELSE {fingerprint} END"

    def digest(self, side: Side) -> str:
        """Of a row's compared columns. It stays the same from run to run."""
        return self._digests.of_row(self.comparison.fields, side)

    def hash_of(self, fields: Sequence[Field], side: Side) -> str:
        """The same on both sides, and from run to run."""
        return self._buckets.for_purpose("lookup").of_key(fields, side)

    def packed(self, side: Side, values: Sequence[str], selection: Selection, limit: int | None = None) -> str:
        """These 64-bit numbers of each row, all in one value."""
        numbers = " || ".join(f"int8send({value})" for value in values)
        rows = f"SELECT {numbers} {self.comparison.clauses(side, self._passes(side, selection))} LIMIT {limit or 'ALL'}"
        return f"SELECT coalesce(string_agg(numbers, ''), '') FROM ({rows}) selected (numbers)"

    def key_fingerprint(self, side: Side, unless: Sieve) -> str:
        [excepted] = self._passes(side, (unless,))
        return f"CASE WHEN {excepted} THEN 0 ELSE {self._fresh.of_row(self.comparison.key, side)} END"

    def first_rows(self, side: Side, order: Sequence[str], limit: int) -> str:
        table = self.comparison.tables[side].name.table
        by_index = ", ".join(quote_name(table, column) for column in order)
        return f"{self._sample(side, [self.comparison.fields], [])} ORDER BY {by_index} LIMIT {limit}"

    def sample(self, side: Side, selection: Selection) -> str:
        """Each selected row's key hash, and a short hash of each of its columns."""
        return self._sample(side, [[field] for field in self.comparison.fields], self._passes(side, selection))

    def distinct_keys(self, selection: Selection) -> str:
        """How many keys the source has, and whether each is there just once."""
        forms = (field.forms.source for field in self.comparison.key)
        key = ", ".join(form.exact_value for form in forms)
        rows = self.comparison.clauses(Side.SOURCE, self._passes(Side.SOURCE, selection))
        return f"SELECT count(*), bool_and(once) FROM (SELECT count(*) = 1 AS once {rows} GROUP BY {key}) keys"

    def deleted_rows(self, side: Side, selection: Selection) -> str:
        return f"SELECT count(*) {self.comparison.clauses(side, self._passes(side, selection), deleted=True)}"

    def has_any_row(self, side: Side) -> str:
        return f"SELECT EXISTS (SELECT FROM {quote_name(*self.comparison.tables[side].name)})"

    def fetch(
        self, side: Side, fields: Sequence[Field], selection: Selection, unless: Selection | None, xmin: bool = True
    ) -> str:
        """Each row's route, xmin, digest, mark and `facts`, then the fields. A key has one route on both sides."""
        table = self.comparison.tables[side]
        columns = [
            f"{self._bucket(side, 0, ROUTES)} + {FIRST_ROUTE}",
            f"{quote_name(table.name.table)}.xmin" if xmin and table.has_xmin else "NULL",
            self.digest(side),
            self.comparison.fence.marks[side] if self.comparison.fence else "0",
            *(sql[side] for sql in self.facts.values()),
            *(_bounded(field.forms[side]) for field in fields),
        ]
        conditions = self._passes(side, selection)
        if unless:
            conditions.append(f"NOT ({' AND '.join(self._passes(side, unless))})")
        return f"SELECT {', '.join(columns)} {self.comparison.clauses(side, conditions)}"

    def _refuse_comparison_with_itself(self) -> None:
        comparison = self.comparison
        sides: list[Both[Any]] = [
            self.servers.map(lambda server: server.identity),
            comparison.tables.map(lambda table: table.name),
        ]
        sides += [comparison.filters, comparison.deleted, *(field.forms for field in comparison.fields)]
        if all(source == target for source, target in sides):
            raise SameTableError

    def _sample(self, side: Side, groups: Sequence[Sequence[Field]], conditions: list[str]) -> str:
        hashes = ", ".join(f"({self._fresh.of_row(group, side)} & 32767)::int2" for group in groups)
        key = self._fresh.of_key(self.comparison.key, side)
        return f"SELECT {key}, ARRAY[{hashes}] {self.comparison.clauses(side, conditions)}"

    def _bucket(self, side: Side, level: int, size: int) -> str:
        return f"({self._buckets.for_purpose(f'level {level}').of_key(self.comparison.key, side)} & {size - 1})"

    def _passes(self, side: Side, selection: Selection) -> list[str]:
        return [
            f"get_bit(decode('{sieve.bitmap()}', 'base64'), {self._bucket(side, sieve.level, sieve.size)}) = 1"
            if sieve.buckets
            else "false"
            for sieve in selection
            if sieve.share < 1
        ] or ["true"]


def _packed(value: str) -> str:
    return f"coalesce(string_agg(int4send(bucket::int4) || int8send(({value})::int8), ''), '')"


def _bounded(form: Form) -> str:
    """A value that is cut here still makes its row too large, so the row is refused before it can fill the memory."""
    may_be_large = form.carrier in (Carrier.TEXT, Carrier.BYTEA) and not form.scale
    return f"left({form.text}, {LARGEST_ROW})" if may_be_large else form.text
