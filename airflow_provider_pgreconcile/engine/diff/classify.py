"""Pairs a batch of fetched rows in DuckDB, and gives a status to each key and cell that differs.

Values are in columns numbered like the fields, key first: `c3` on one side, `source3` and `target3` once paired.
A wide row is packed instead: `c0` holds its whole text, which is split only where it differs.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from ..model import LeftOut, Severity, Side, Status
from ..sqltext import quote_text
from .cells import Judge
from .comparison import Comparison, Field
from .copytext import NULL
from .fence import FRESH, OTHER_ORIGIN
from .spool import LEADING_COLUMNS, Batch
from .workbench import Desk

# DuckDB works on this many rows at once, and holds each of their differing cells several times over.
_ROWS_AT_A_TIME = 2048
_MOST_CELLS_AT_A_TIME = 150_000
_MOST_COLUMNS = 100  # each takes blocks of memory of its own, however few the rows
_CELL = 'STRUCT("column" VARCHAR, status VARCHAR, masked BOOLEAN, source VARCHAR, target VARCHAR)'
_SAME, _FORGIVEN, _MISMATCH = (
    quote_text(status) for status in (Status.SAME, Status.SAME_AFTER_NORMALIZATION, Status.VALUE_MISMATCH)
)
_WORTH_RECORDING = f"(status <> {_SAME} OR left_out IS NOT NULL)"


def _listed(items: Iterable[str]) -> str:
    return ", ".join(items)


def _per_side(template: str) -> str:
    return _listed(template.replace("{side}", str(side)) for side in Side)


def _any(conditions: Iterable[str]) -> str:
    return f"({' OR '.join(conditions) or 'false'})"


def _unpacked(text: str) -> str:
    return f"list_transform(string_split({text}, chr(9)), lambda v: nullif(v, '{NULL}'))"


def _of_field(values: Iterable[object], position: str) -> str:
    """One of a value for each field. A single literal is planned much sooner than a list of them."""
    return f"(from_json({quote_text(json.dumps(list(values)))}, '[\"VARCHAR\"]'))[{position}]"


_DIFFERING = f"""list_filter(list_zip({_per_side(_unpacked("{side}0"))}, range(1, len({_unpacked("source0")}) + 1)),
                             lambda c: c[1] IS DISTINCT FROM c[2])"""


class Classifier:
    def __init__(
        self,
        desk: Desk,
        comparison: Comparison,
        fields: Sequence[Field],
        judges: dict[Field, Judge],
        facts: Sequence[str],
        keeps_all: bool = False,
    ) -> None:
        """Unless it `keeps_all`, keys that are the same are dropped, and so are those that a side may lack."""
        self._facts = facts
        self._keeps_all = keeps_all
        self._desk = desk
        self._comparison = comparison
        self._fields = dict(enumerate(fields))
        self._packed = len(fields) > _MOST_COLUMNS
        self._columns = range(1 if self._packed else len(fields))
        self._key = self._columns[: len(comparison.key)]
        self._lenient = {position: id(judges[field]) for position, field in self._fields.items() if field.lenient}
        # A key that Postgres made canonical is equal in every pair, so it needs no second look.
        self._compared = self._columns[0 if comparison.local_key or self._packed else len(self._key) :]
        self.allowed: Counter[Side] = Counter()  # rows that the other side may lack, by the side that holds them

    def load(self, batch: Batch) -> None:
        for side in Side:
            self._desk.run(f"CREATE OR REPLACE TEMP TABLE {side} AS {self._read(batch, side)}")

    def source_keys(self) -> int:
        return int(self._desk.run("SELECT count(DISTINCT id) FROM source")[0][0])

    def findings(self) -> list[str]:
        """Queries that together give the findings among the loaded rows."""
        if self._comparison.keyless:
            self._number_copies()
            return self._judged(self._pair("USING (id, nth)", "nth", "false"))
        # Even a unique index lets a key repeat, once a change of collation has corrupted it.
        repeated = " UNION ".join(f"SELECT id FROM {side} GROUP BY id HAVING count(*) > 1" for side in Side)
        [(repeats,)] = self._desk.run(f"CREATE OR REPLACE TEMP TABLE repeated AS {repeated}")
        if not repeats:
            return self._judged(self._pair("USING (id)", "1", "false"))
        self._number_repeats()
        return self._judged(self._pair("USING (id, nth)", "nth", "id IN (FROM repeated)"), repeats=True)

    def _read(self, batch: Batch, side: Side) -> str:
        types = dict.fromkeys((*LEADING_COLUMNS, *self._facts), "BIGINT")
        selected, delimiter = "*", "\t"
        if self._packed:
            first = len(types) + 1
            numbers = _listed(f"nullif(parts[{n}], '{NULL}')::BIGINT AS {name}" for n, name in enumerate(types, 1))
            text, key = (
                f"array_to_string(parts[{first}:{first + len(fields) - 1}], chr(9))"
                for fields in (self._fields, self._comparison.key)
            )
            selected = f"{numbers}, {text} AS c0, {'parts[-1]' if self._comparison.local_key else key} AS id"
            types, delimiter = {"line": "VARCHAR"}, "\b"  # which COPY escapes
        elif self._comparison.local_key:
            types |= dict.fromkeys((*(f"c{position}" for position in self._columns), "id"), "VARCHAR")
        else:
            types |= {f"c{position}": "VARCHAR" for position in self._columns}
            # The values are still escaped, so neither a tab nor COPY's NULL can occur in one.
            parts = _listed(f"coalesce(c{position}, '{NULL}')" for position in self._key)
            selected += f", concat_ws(chr(9), {parts}) AS id"
        line_size = max(batch.longest_line + 1, 1_000_000)
        rows = f"""read_csv(
            [{_listed(quote_text(str(file)) for file in batch.files[side])}], columns = {types}, auto_detect = false,
            header = false, delim = '{delimiter}', quote = '', escape = '', new_line = '\\n', nullstr = '{NULL}',
            hive_partitioning = false, max_line_size = {line_size}, buffer_size = {2 * line_size})"""
        if not batch.files[side]:
            rows = f"(SELECT {_listed(f'NULL::{t} AS {n}' for n, t in types.items())} LIMIT 0)"
        if self._packed:
            rows = f"(SELECT string_split(line, chr(9)) AS parts FROM {rows})"
        return f"SELECT {selected} FROM {rows}"

    def _number_copies(self) -> None:
        """Without a key, the nth copy of a row pairs with the nth copy on the other side."""
        text = _listed(f"c{position}" for position in self._columns)
        if not self._comparison.local_key:
            self._number("SELECT *, row_number() OVER (PARTITION BY id) AS nth FROM {side}")
            return
        # Rows that are equal as they stand pair off first, so that only the rest count as normalized.
        self._number(f"SELECT *, row_number() OVER (PARTITION BY {text}) AS nth FROM {{side}}")
        shared = " INTERSECT ".join(f"SELECT {text}, nth FROM {side}" for side in Side)
        self._desk.run(f"CREATE OR REPLACE TEMP TABLE shared AS {shared}")
        same = " AND ".join(f"own.c{position} IS NOT DISTINCT FROM shared.c{position}" for position in self._columns)
        self._number(f"""
            SELECT * REPLACE (row_number() OVER (PARTITION BY id ORDER BY {text}) AS nth)
            FROM {{side}} own ANTI JOIN shared ON own.nth = shared.nth AND {same}""")

    def _number_repeats(self) -> None:
        """Sorts the rows of a repeated key so that, if the two multisets agree, their nth rows do."""
        exact, tolerant = [], []
        for position, field in self._fields.items():
            if field.settings.tolerates:
                tolerant.append(f"TRY_CAST(c{position} AS DOUBLE)")
            elif field.lenient:
                exact.append(f"identity({self._lenient[position]}, c{position})")
            else:
                exact.append(f"c{position}")
        order = _listed([*exact, *tolerant, *(f"c{position}" for position in self._lenient)])
        if self._packed:
            judge, values = self._judge_of("n"), _unpacked("c0")
            tolerates = f"{_of_field((field.settings.tolerates for field in self._fields.values()), 'n')}::BOOLEAN"
            order = f"""
                list_transform({values}, lambda v, n: CASE WHEN {tolerates} THEN NULL
                    {f"WHEN {judge} IS NOT NULL THEN identity({judge}, v)" if self._lenient else ""} ELSE v END),
                list_transform({values}, lambda v, n: if({tolerates}, TRY_CAST(v AS DOUBLE), NULL)), c0"""
        self._number(f"""
            SELECT *, row_number() OVER (PARTITION BY id ORDER BY {order}) AS nth
            FROM {{side}} SEMI JOIN repeated USING (id)
            UNION ALL SELECT *, 1 FROM {{side}} ANTI JOIN repeated USING (id)""")

    def _number(self, query: str) -> None:
        for side in Side:
            self._desk.run(f"CREATE OR REPLACE TEMP TABLE {side} AS {query.replace('{side}', str(side))}")

    def _pair(self, join: str, nth: str, repeats: str) -> list[int]:
        """Fills the table `pairs` with those that may be findings. Returns the columns that differ in any."""
        differs = {n: f"source.c{n} IS DISTINCT FROM target.c{n}" for n in self._compared}
        columns = [
            *(f"if(source.route IS NULL, target.c{n}, source.c{n}) AS key{n}" for n in self._key),
            *(_per_side(f"{{side}}.c{n} AS {{side}}{n}") for n in self._compared),
            _per_side("({side}.route IS NOT NULL)::BIGINT AS {side}_rows"),
            _per_side("{side}.xmin AS {side}_xmin, {side}.digest AS {side}_digest"),
            *(_per_side(f"{{side}}.{fact} AS {{side}}_{fact}") for fact in self._facts),
        ]
        marked = str(self._keeps_all)
        if self._comparison.fence:
            marked += " OR greatest(source.mark, target.mark) > 0"
            columns.append(f"""
                CASE WHEN {FRESH} IN (source.mark, target.mark) THEN '{LeftOut.TOO_FRESH}'
                     WHEN least(source.mark, target.mark) = {OTHER_ORIGIN} THEN '{LeftOut.OTHER_ORIGIN}'
                END AS left_out""")
        self._desk.run(f"""
            CREATE OR REPLACE TEMP TABLE pairs AS
            SELECT coalesce(source.route, target.route) AS route, {nth}::BIGINT AS nth, {repeats} AS repeats,
                   if({repeats} OR {self._comparison.needs_every_key}, id, NULL) AS kept_id,
                   source.route + target.route IS NOT NULL AS paired,
                   {_listed(columns)}
            FROM source FULL JOIN target {join} WHERE NOT paired OR {repeats} OR {marked} OR {_any(differs.values())};
            DROP TABLE source; DROP TABLE target""")
        for side in () if self._keeps_all else self._comparison.may_lack:
            [(self.allowed[side.other],)] = self._desk.run(f"DELETE FROM pairs WHERE {side}_rows = 0 AND NOT repeats")
        if not self._compared:
            return []
        checks = _listed(f"bool_or(source{n} IS DISTINCT FROM target{n})" for n in self._compared)
        [found] = self._desk.run(f"SELECT {checks} FROM pairs WHERE paired")
        return [
            position for position, differs_somewhere in zip(self._compared, found, strict=True) if differs_somewhere
        ]

    def _judged(self, differing: list[int], repeats: bool = False) -> list[str]:
        slices = 1
        if self._packed:
            [(cells,)] = self._desk.run(f"SELECT coalesce(sum(len({_DIFFERING})), 0) FROM pairs WHERE paired")
            slices += cells // _MOST_CELLS_AT_A_TIME
        elif len(differing) * _ROWS_AT_A_TIME > _MOST_CELLS_AT_A_TIME:
            [(pairs,)] = self._desk.run("SELECT count(*) FROM pairs")
            slices += pairs * len(differing) // _MOST_CELLS_AT_A_TIME
        return [self._judge(f"(FROM pairs WHERE route % {slices} = {n})", differing, repeats) for n in range(slices)]

    def _judge_columns(self, pairs: str, differing: list[int]) -> str:
        """Adds to the pairs their `key`, their `cells` that differ, whether any is `forgiven`, and the `gravest`."""
        joins, statuses = [], []
        for n in differing:
            verdict = _MISMATCH
            if n in self._lenient:
                # Python is called once for each distinct pair of values. A NULL agrees with nothing, so it is left out.
                joins.append(f"""LEFT JOIN (
                    SELECT *, judge({self._lenient[n]}, source{n}, target{n}) AS verdict{n}
                    FROM (SELECT DISTINCT source{n}, target{n} FROM {pairs} WHERE source{n} <> target{n})
                ) USING (source{n}, target{n})""")
                verdict = f"coalesce(verdict{n}, {_MISMATCH})"
            statuses.append(f"if(paired AND source{n} IS DISTINCT FROM target{n}, {verdict}, {_SAME}) AS status{n}")
        cells = f"[{_listed(map(self._cell, differing))}]::{_CELL}[]"
        return f"""
            SELECT *, [{_listed(map(self._key_value, self._key))}]::VARCHAR[] AS key,
                   list_filter({cells}, lambda c: c.status <> {_SAME}) AS cells,
                   {_any(f"status{n} = {_FORGIVEN}" for n in differing)} AS forgiven,
                   {self._gravest(differing)} AS gravest
            FROM (SELECT {_listed(["*", *statuses])} FROM {pairs} {" ".join(joins)})"""

    def _judge_packed(self, pairs: str) -> str:
        """Likewise."""
        fields, judge, verdict = self._fields.values(), self._judge_of("c[3]"), _MISMATCH
        if self._lenient:
            verdict = f"if({judge} IS NULL, {verdict}, coalesce(judge({judge}, c[1], c[2]), {verdict}))"
        masks = [field.settings.mask for field in fields]
        masked, hidden = _of_field(masks, "c[3]"), _of_field((self._comparison.keyless and one for one in masks), "n")
        values = _listed(f"if({masked}::BOOLEAN, NULL, unescape(c[{n}]))" for n in (1, 2))
        cell = f"row({_of_field((field.name for field in fields), 'c[3]')}, c[4], {masked}, {values})::{_CELL}"
        rank = f"if(c[4] = {_MISMATCH}, {_of_field((field.severity.rank + 1 for field in fields), 'c[3]')}::INT, NULL)"
        return f"""
            SELECT *, list_transform({_unpacked("key0")}[:{len(self._comparison.key)}],
                                     lambda v, n: if({hidden}::BOOLEAN, NULL, unescape(v))) AS key,
                   list_transform(list_filter(verdicts, lambda c: c[4] <> {_SAME}), lambda c: {cell}) AS cells,
                   list_contains(list_transform(verdicts, lambda c: c[4]), {_FORGIVEN}) AS forgiven,
                   {list(map(str, Severity))}[list_max(list_transform(verdicts, lambda c: {rank}))] AS gravest
            FROM (SELECT *, list_transform(if(paired, {_DIFFERING}, []), lambda c: row(c[1], c[2], c[3], {verdict}))
                            AS verdicts FROM {pairs})"""

    def _judge_of(self, position: str) -> str:
        return f"{_of_field(map(self._lenient.get, self._fields), position)}::BIGINT"

    def _judge(self, pairs: str, differing: list[int], repeats: bool) -> str:
        facts = "".join(f", {{side}}_{fact}" for fact in self._facts)
        judged = f"""
            SELECT key,
                   CASE WHEN target_rows = 0 THEN '{Status.ONLY_IN_SOURCE}'
                        WHEN source_rows = 0 THEN '{Status.ONLY_IN_TARGET}'
                        WHEN gravest IS NOT NULL THEN {_MISMATCH} WHEN forgiven THEN {_FORGIVEN}
                        ELSE {_SAME} END AS status,
                   if(paired, coalesce(gravest, '{Severity.LOW}'), '{self._comparison.entry.severity}') AS severity,
                   cells, {_per_side("{side}_rows, {side}_xmin, {side}_digest" + facts)}, route, nth,
                   if({self._comparison.needs_every_key}, kept_id, NULL) AS identity,
                   {"left_out" if self._comparison.fence else "NULL::VARCHAR"} AS left_out, repeats, kept_id
            FROM ({self._judge_packed(pairs) if self._packed else self._judge_columns(pairs, differing)})"""
        wanted = self._keeps_all or _WORTH_RECORDING
        single = f"SELECT * EXCLUDE (repeats, kept_id) FROM judged WHERE NOT repeats AND {wanted}"
        return f"WITH judged AS ({judged}) {single} {f'UNION ALL {self._repeated_keys()}' if repeats else ''}"

    def _repeated_keys(self) -> str:
        """One finding for all rows of a repeated key. Its cells are those of one pair that differs."""
        facts = "".join(f", min({{side}}_{fact})" for fact in self._facts)
        sides = _per_side(f"""
            sum({{side}}_rows)::BIGINT, if(sum({{side}}_rows) = 1, max({{side}}_xmin), NULL),
            (sum({{side}}_digest) % {2**63})::BIGINT{facts}""")
        real = f"bool_or(status NOT IN ({_SAME}, {_FORGIVEN}))"
        return f"""
            SELECT arg_min(key, nth),
                   CASE WHEN {real} THEN '{Status.DUPLICATE_KEY}' WHEN bool_or(status = {_FORGIVEN}) THEN {_FORGIVEN}
                        ELSE {_SAME} END,
                   if({real}, '{self._comparison.gravest}', '{Severity.LOW}'),
                   arg_max(cells, [status = {_MISMATCH}, status = {_FORGIVEN}]), {sides}, min(route), 1,
                   any_value(identity),
                   CASE WHEN bool_or(left_out = '{LeftOut.TOO_FRESH}') THEN '{LeftOut.TOO_FRESH}'
                        WHEN count(left_out) = count(*) THEN '{LeftOut.OTHER_ORIGIN}' END AS reason
            FROM judged WHERE repeats GROUP BY kept_id
            HAVING {self._keeps_all} OR bool_or(status <> {_SAME}) OR reason IS NOT NULL"""

    def _key_value(self, position: int) -> str:
        # Without a key the whole row stands in for one, but that is no reason to store a masked value.
        hidden = self._comparison.keyless and self._fields[position].settings.mask
        return "NULL" if hidden else f"unescape(key{position})"

    def _cell(self, position: int) -> str:
        field = self._fields[position]
        values = _per_side("NULL" if field.settings.mask else f"unescape({{side}}{position})")
        return f"row({quote_text(field.name)}, status{position}, {field.settings.mask}, {values})"

    def _gravest(self, differing: list[int]) -> str:
        """The severity of the gravest cell that mismatches, if any does."""
        cases = []
        for severity in reversed(Severity):
            mismatches = (f"status{n} = {_MISMATCH}" for n in differing if self._fields[n].severity is severity)
            cases.append(f"WHEN {_any(mismatches)} THEN '{severity}'")
        return f"CASE {' '.join(cases)} END"
