"""What to compare for one pair of tables, settled before any row is read."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from .. import normalizers
from ..config import ColumnSettings
from ..errors import AuditError
from ..model import Both, Method, Scope, Severity, Shard, Side, digest
from ..pairing import ColumnPair, Pairing
from ..postgres.forms import Form, Scale, column_form
from ..sample import MASK
from ..sqltext import quote_text, without_literals
from .fence import FRESH, Fence
from .rowset import RowSet, all_of


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    forms: Both[Form]
    settings: ColumnSettings
    severity: Severity

    @property
    def identified_locally(self) -> bool:
        """Whether values that Postgres hashes differently may still be one key."""
        return self.settings.normalizes or self.forms.source.is_json

    @property
    def lenient(self) -> bool:
        """Whether values whose text differs may still agree."""
        return self.identified_locally or self.settings.tolerates


class Comparison(RowSet):
    def __init__(
        self,
        pairing: Pairing,
        variables: Mapping[str, str],
        now: datetime | None = None,
        fence: Fence | None = None,
        within: Both[str] | None = None,
        masked_vars: Collection[str] = (),
    ) -> None:
        super().__init__(pairing, variables, now, within)
        if not pairing.compared:
            raise AuditError("The two tables have no column to compare. Pair their columns with column_mapping.")
        self.fence = fence
        self._masked_vars = masked_vars
        self.keyless = not pairing.key
        self.fields = [self._field(pair) for pair in pairing.compared]
        self.key = self.fields if self.keyless else self.fields[: len(pairing.key)]
        self.gravest = max((field.severity for field in self.fields), key=lambda severity: severity.rank)
        self.local_key = any(field.identified_locally for field in self.key)
        # Then a bucket that is equal on both sides may still hold another spelling of a key that differs.
        self.needs_every_key = self.local_key and not self.keyless
        self.may_lack = [side for side in Side if self.entry.may_lack_rows(side)]
        if self.keyless and len(self.may_lack) == len(Side):
            raise AuditError("Without a key, allow_missing: both would allow any difference. Set key_columns.")
        self.computed = {
            pair.name: pair.columns.map(lambda column: all_of([column.expression], variables))
            for pair in pairing.compared
            if pair.computed
        }
        for field in self.fields:
            self._check_tolerance(field)

    def is_deleted(self, side: Side) -> str | None:
        """A tombstone that is too fresh to have synced stays in view, so that its key can be left out."""
        deleted = super().is_deleted(side)
        return f"({deleted} AND {self.fence.marks[side]} <> {FRESH})" if deleted and self.fence else deleted

    def unique_on(self, side: Side) -> bool:
        """Whether each row of a side is known to be one key."""
        merges = self.local_key or any(field.forms[side].merges for field in self.key)
        return self.keyless or (self.pairing.unique_key(side) is not None and not merges)

    @property
    def primary_key(self) -> list[Field]:
        """If it is compared but is not the key, and a grace could hide an edit of the key."""
        index = next((one.columns for one in self.tables.source.unique_keys if one.primary), [])
        fields = [field for field in self.fields if field.name in index]
        is_other = len(fields) == len(index) and not set(fields) >= set(self.key)
        return fields if is_other and self.entry.missing_grace and not self.entry.strict else []

    @property
    def can_be_sharded(self) -> bool:
        """Not where two rows whose keys hash apart may be one."""
        return not (self.local_key or self.primary_key or (self.keyless and self.entry.settle))

    def method(self) -> Method:
        shown = partial(shown_sql, self, self._masked_vars)
        return Method(
            key=[pair.name for pair in self.pairing.key],
            key_origin=self.pairing.key_origin,
            columns=[field.name for field in self.fields],
            serial_columns=[pair.name for pair in self.pairing.values if pair.serial],
            normalizers={field.name: rule for field in self.fields if (rule := describe_rules(field.settings))},
            filters=shown(self.filters),
            gravest=self.gravest,
            masked=[field.name for field in self.fields if field.settings.mask],
            computed={name: shown(sql) for name, sql in self.computed.items()},
            deleted_when=shown(self.deleted),
            allow_missing=self.may_lack,
            until=self.fence.description if self.fence else None,
        )

    def scope(self, addresses: Both[str], shard: Shard, secret: str) -> Scope:
        """`secret` keeps a masked value in its SQL from being guessed."""
        method = self.method()
        rules, real = method.normalizers, (self.filters, self.deleted, self.computed)
        salt = [secret] * ((method.filters, method.deleted_when, method.computed) != real)
        columns = sorted(pair.name for pair in self.pairing.compared)
        # A digest is stored, so a setting enters it only where it is used.
        absences = [tuple(self.deleted), list(map(str, self.may_lack))] if any(self.deleted) or self.may_lack else []
        expressions = [(name, *sql) for name, sql in sorted(self.computed.items())]
        return Scope(
            place=digest(tuple(addresses), self.tables.target.name),
            filters=digest(tuple(self.filters), tuple(shard), *absences, *salt),
            key=[field.name for field in self.key],
            pairing=digest(self.keyless, [(field.name, rules.get(field.name)) for field in self.key]),
            columns=columns,
            rules=digest(
                sorted(rules.items()), [self.pairing.counterparts[name] for name in columns], *expressions, *salt
            ),
        )

    def _field(self, pair: ColumnPair) -> Field:
        def form(side: Side) -> Form:
            column = pair.columns[side]
            return column_form(self.pairing.value(side, column, self.variables), column, pair.columns[side.other])

        return Field(pair.name, Both.of(form), pair.settings, pair.settings.severity or self.entry.severity)

    def _check_tolerance(self, field: Field) -> None:
        if not field.settings.tolerates:
            return
        if field in self.key:
            raise AuditError(
                f"'{field.name}' has a tolerance, but it serves to pair the rows. Set key_columns to other columns."
            )
        scale = field.forms.source.scale
        if scale is None:
            raise AuditError(f"'{field.name}' has a tolerance, which only numbers and times can have. Remove it.")
        if scale is Scale.TIME and field.settings.relative_tolerance is not None:
            raise AuditError(f"'{field.name}' holds times. Use tolerance, in seconds, in place of relative_tolerance.")


def shown_sql(rows: RowSet, masked_vars: Collection[str], both: Both[Any]) -> Both[Any]:
    """SQL that reads a masked column may hold its values, so it loses its literals. Other SQL loses the masked vars."""
    values = {quote_text(value) for name, value in rows.variables.items() if name in masked_vars}

    def shown(sql: str | None) -> str | None:
        if not (sql and (rows.pairing.masked or values)):
            return sql
        return without_literals(sql, MASK, None if rows.pairing.masked & rows.pairing.names_read_by(sql) else values)

    return both.map(shown)


def describe_rules(settings: ColumnSettings) -> str:
    options = ("date_order", "synonyms", "tolerance", "relative_tolerance")
    given = [f"{name} {value}" for name in options if (value := getattr(settings, name)) is not None]
    return ", ".join([*map(normalizers.name_of, settings.normalizer), *given])
