"""The one statement that an aggregate check sends to each side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial

from ..config import Measure
from ..couple import Couple
from ..diff.comparison import shown_sql
from ..diff.rowset import RowSet
from ..errors import AuditError, SameTableError, did_you_mean
from ..model import AggregateMethod, Both, Side, Unit
from ..names import find_name
from ..pairing import ColumnPair
from ..postgres.forms import Form, column_form
from ..postgres.pool import on_both_sides
from ..postgres.tables import Column
from ..sqltext import fill_vars, is_among, quote_name
from . import rounding
from .collation import in_one_order
from .measures import Gauge
from .periods import Periods

MOST_GROUPS = 500_000
_MOST_GROUPS_TO_LIST = 10_000
_FLOATS = ("float4", "float8")
_NUMBERS = (*_FLOATS, "int2", "int4", "int8", "numeric")


class AggregateQuery:
    """A line of its answer is a JSON list of a group's period and key, a tab, and a list of its rows and measures."""

    def __init__(self, couple: Couple, unit: Unit, as_of: datetime, now: datetime | None = None) -> None:
        self._check = check = couple.config.check_for(unit)
        self._variables = couple.variables(unit)
        self._masked_vars = couple.config.masked_vars
        self._pairing = couple.pairing(unit)
        self._rows = RowSet(self._pairing, self._variables, now)
        self.keys = [self._column(name, "group_by") for name in check.group_by]
        self.periods = Periods.closed_at(check.window, as_of) if check.window else None
        self._time = self._column(check.window.column, "window") if check.window else None
        self._check_columns()
        self._selected: Both[list[str]] = Both([], [])
        self._shown: Both[list[str]] = Both([], [])
        self.gauges = self._prepare_measures(couple)
        if couple.servers.source.identity == couple.servers.target.identity and len(set(Both.of(self.sql))) == 1:
            raise SameTableError

    def sql(self, side: Side) -> str:
        groups = [f'"group {n}"' for n in range(len(self.keys) + 1)]
        keys = [
            replace(self._form(side, key), value=name).text for key, name in zip(self.keys, groups[1:], strict=True)
        ]
        line = f"{_as_json([f'{groups[0]}::text', *keys])} || chr(9) || {_as_json(['n::text', *self._shown[side]])}"
        period, grouping = (groups[0], groups) if self.periods else (f"0 AS {groups[0]}", groups[1:])
        grouped = f"""
            SELECT {", ".join([period, *groups[1:], "count(*) AS n", *self._selected[side]])}
            FROM {self._relation(side)} GROUP BY {", ".join(grouping) or "()"}
            HAVING count(*) > 0 LIMIT {MOST_GROUPS + 1}"""
        return f"SELECT count(*), string_agg({line}, chr(10)) FROM ({grouped}) groups"

    def rows_of(self, side: Side, groups: Mapping[str, int]) -> str:
        """A condition for the rows of these groups, each with its period. If they are very many, for their periods'."""
        conditions, numbers = ["true"], sorted(set(groups.values()))
        if self.periods:
            conditions.append(self._within(side, numbers[0], numbers[-1]))
            conditions.append(f"{self._period(side)} IN ({', '.join(map(str, numbers))})")
        if self.keys and len(groups) <= _MOST_GROUPS_TO_LIST:
            own = _as_json([f"{self._period(side)}::text", *(self._form(side, key).text for key in self.keys)])
            conditions.append(is_among(own, groups))
        return " AND ".join(conditions)

    def shown_method(self) -> AggregateMethod:
        method, shown = self.method(), partial(shown_sql, self._rows, self._masked_vars)
        measures = {name: shown(sql) for name, sql in method.measures.items()}
        return method.model_copy(update={"measures": measures, "filters": shown(method.filters)})

    def method(self) -> AggregateMethod:
        """It may hold masked values."""
        return AggregateMethod(
            measures={name: self._expressions(measure) for name, measure in self._check.measures.items()},
            tolerances={gauge.name: text for gauge in self.gauges if (text := gauge.describe_tolerance())},
            group_by=[key.name for key in self.keys],
            window=self.periods.describe() if self.periods else None,
            filters=self._rows.filters,
        )

    def _column(self, typed: str, option: str) -> ColumnPair:
        pairs, source = self._pairing.pairs, self._pairing.tables.source.columns
        name = find_name(typed, source)
        if name is None:
            hint = (
                " Name an expression under computed."
                if "(" in typed
                else did_you_mean(typed, source, "Check its name.")
            )
            raise AuditError(f"{option} names '{typed}', but the source has no such column.{hint}")
        if name not in pairs:
            raise AuditError(
                f"{option} names '{typed}', but it is excluded, or the target has no such column. "
                "If it has another name there, say so in column_mapping."
            )
        return pairs[name]

    def _check_columns(self) -> None:
        for key in (key for key in self.keys if key.settings.normalizes or key.settings.tolerates):
            raise AuditError(f"Postgres forms the groups, so '{key.name}' cannot be normalized. Use computed.")
        if self._time and self._time.settings.mask:
            raise AuditError(
                f"'{self._time.name}' is masked, but a window's periods would show it. "
                "To allow that, make a computed column from it, with mask: false."
            )
        hourly = self._check.window and self._check.window.every == "hour"
        for side in Side if self._time else ():
            if self._time_kind(side) not in ("timestamp", "timestamptz", *(() if hourly else ("date",))):
                assert self._time is not None
                raise AuditError(
                    f"The window needs {'a timestamp' if hourly else 'a date or a timestamp'}, but the {side}'s "
                    f"'{self._time.name}' is {self._time.columns[side].declared_type}. Convert it under computed."
                )

    def _prepare_measures(self, couple: Couple) -> list[Gauge]:
        written = {
            name: Both(*map(in_one_order, self._expressions(measure), Both.of(self._columns)))
            for name, measure in self._check.measures.items()
        }

        def types(side: Side) -> dict[str, Column]:
            own = [both[side] for both in written.values()]
            probes = own + [argument for sql in own for argument in rounding.Measure(sql).arguments]
            found = couple.catalogs[side].types_of([f"({sql})" for sql in probes], self._relation(side))
            return {sql: Column(sql, *kind, False, False) for sql, kind in zip(probes, found, strict=True)}

        typed = on_both_sides(types)
        return [self._gauge(name, sql, typed) for name, sql in written.items()]

    def _gauge(self, name: str, sql: Both[str], typed: Both[dict[str, Column]]) -> Gauge:
        """Adds the measure to the statement, and after it the size that its floats have without their signs."""
        measures = sql.map(rounding.Measure)
        added = Both.of(lambda side: [typed[side][one] for one in measures[side].arguments])
        results = Both.of(lambda side: typed[side][sql[side]])
        adds_floats = any(one.type.name in _FLOATS for own in added for one in own)
        value, size = (f'"{part} {len(self._shown.source)}"' for part in ("value", "size"))
        forms = Both.of(lambda side: column_form(value, results[side], results[side.other]))
        is_numeric = all(result.type.name in _NUMBERS for result in results)
        if adds_floats and is_numeric:  # a sum of reals is now a double
            forms = forms.map(lambda form: Form(value, scale=form.scale))
        for side in Side:
            doubles = _as_doubles(added[side], added[side.other])
            arguments, signless = ([one.name for one in added[side]] for _ in range(2))
            for n, double in doubles.items():
                # A spread's error grows with the distance of its values from zero, so it is worked out exactly.
                exact = f"({double})::text::numeric"
                arguments[n], signless[n] = (
                    (exact, exact) if n in measures[side].spreads else (double, f"abs({double})")
                )
            widened = measures[side].with_arguments(arguments)
            cancels = doubles and measures[side].is_linear
            unsigned = measures[side].with_arguments(signless, subtracts=False) if cancels else widened
            self._selected[side].extend([f"({widened}) AS {value}", f"({unsigned}) AS {size}"])
            self._shown[side].extend(
                [
                    f'({forms[side].text}) COLLATE "C"',
                    "NULL" if unsigned == widened or not is_numeric else f"nullif({size}, {value})::text",
                ]
            )
        return Gauge(
            name=name,
            position=len(self._shown.source) - 1,
            is_numeric=is_numeric,
            check=self._check,
            forms=forms,
            masked=any(map(self._pairing.reads_masked, sql)),
            depends_on_order=adds_floats
            or any(results[side].type.name in _FLOATS and measures[side].adds for side in Side),
            divides=any(measure.divides for measure in measures),
        )

    def _expressions(self, measure: Measure) -> Both[str]:
        return Both.of(lambda side: fill_vars(measure.expression(side), self._variables).strip())

    def _columns(self, side: Side) -> dict[str, Column]:
        """By the names that a measure may use."""
        pairing = self._pairing
        renamed = {name: pairing.tables.target.columns[other] for name, other in pairing.counterparts.items()}
        return pairing.tables[side].columns | (renamed if side is Side.TARGET else {})

    def _relation(self, side: Side) -> str:
        """The rows in the window, under the source's names, each with its period and key."""
        pairing, alias = self._pairing, self._pairing.tables.source.name.table
        used = set().union(
            *(self._pairing.names_read_by(measure.expression(side)) for measure in self._check.measures.values())
        )
        selected = [
            f"{pairing.value(side, column, self._variables)} AS {quote_name(name)}"
            for name, column in self._columns(side).items()
            if name in used
        ]
        forms = (self._form(side, key) for key in self.keys)
        groups = [self._period(side), *(form.exact_value for form in forms)]
        selected += [f'{group} AS "group {n}"' for n, group in enumerate(groups)]
        window = [self._within(side, 1, self.periods.window.last)] if self.periods else []
        return f"(SELECT {', '.join(selected)} {self._rows.clauses(side, window)}) {quote_name(alias)}"

    def _value(self, side: Side, pair: ColumnPair) -> str:
        return self._pairing.value(side, pair.columns[side], self._variables)

    def _form(self, side: Side, key: ColumnPair) -> Form:
        return column_form(self._value(side, key), key.columns[side], key.columns[side.other])

    def _time_kind(self, side: Side) -> str:
        return self._time.columns[side].type.name if self._time else ""

    def _period(self, side: Side) -> str:
        if not (self.periods and self._time):
            return "0"
        return self.periods.number(self._value(side, self._time), self._time_kind(side))

    def _within(self, side: Side, first: int, last: int) -> str:
        assert self.periods is not None
        assert self._time is not None
        return self.periods.within(self._value(side, self._time), self._time_kind(side), first, last)


def _as_json(texts: list[str]) -> str:
    return f"to_json(ARRAY[{', '.join(texts)}])::text"


def _as_doubles(mine: list[Column], theirs: list[Column]) -> dict[int, str]:
    """Of what is added up, the floats. `sum` would add reals in single precision, and be off in the fourth digit."""
    doubles = {}
    for n, one in enumerate(mine):
        other = theirs[n] if len(theirs) == len(mine) else one
        if {one.type.name, other.type.name} == set(_FLOATS):
            doubles[n] = column_form(f"({one.name})", one, other).value
        elif one.type.name in _FLOATS:
            as_printed = one.type.name == "float4" and other.type.name != "float4"
            doubles[n] = f"({one.name}){'::text' * as_printed}::float8"
    return doubles
