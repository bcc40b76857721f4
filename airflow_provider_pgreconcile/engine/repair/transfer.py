"""Which columns a repair copies, and whether their values would arrive exactly."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from ..diff.cells import canonical_json
from ..errors import AuditError, BadValueError
from ..model import Both, Side
from ..pairing import Pairing
from ..postgres.forms import Form, column_form
from ..postgres.pool import Pool
from ..postgres.tables import Column
from ..sqltext import quote_name, quote_text
from .destination import Destination
from .lines import exactly, values_of


@dataclass(frozen=True)
class Copied:
    name: str  # on the source, as the config has it
    sender: Column
    receiver: Column
    is_compared: bool

    @property
    def is_converted(self) -> bool:
        """A domain or a composite may have the same name on both sides, and yet be narrower on one."""
        one, other = (
            (column.type, column.declared_type, [(part.definition, part.labels) for part in column.type.walk()])
            for column in (self.sender, self.receiver)
        )
        return one != other


class Transfer:
    """A fetched line has each copied column, in the receiver's order, and then the converted ones' canonical text."""

    def __init__(self, pairing: Pairing, to: Side, destination: Destination) -> None:
        self._destination = destination
        self._sender = pairing.stored[to.other].name.table
        compared = [pair.name for pair in pairing.compared if not pair.computed]
        copied = []
        for name in dict.fromkeys([*compared, *pairing.copy_columns]):
            names = Both(name, pairing.counterparts.get(name, ""))
            sender, receiver = (pairing.stored[side].columns.get(names[side]) for side in (to.other, to))
            if not (sender and receiver):
                raise AuditError(f"copy_columns names '{name}', which is not stored on both sides. Remove it.")
            if receiver.name in destination.columns:
                copied.append(Copied(name, sender, receiver, name in compared))
        self.copied = sorted(copied, key=lambda one: destination.columns.index(one.receiver.name))
        self.columns = tuple(one.receiver.name for one in self.copied)
        self.converted = [one for one in self.copied if one.is_converted]

    def selected(self) -> list[str]:
        def sent(one: Copied) -> str:
            # Another kind of scalar reads the canonical text: an integer column takes 4, but not 4.000.
            differs = one.sender.type.name and one.receiver.type.name and one.sender.type != one.receiver.type
            if differs and one.sender.type.name != "xml" != one.receiver.type.name:
                return self._sender_form(one).text
            return exactly(quote_name(self._sender, one.sender.name), one.sender.type)

        return [*map(sent, self.copied), *(self._sender_form(one).text for one in self.converted)]

    def inexact(self, pool: Pool, lines: Sequence[bytes], columns: Sequence[str]) -> dict[int, str]:
        """The lines with a value that the receiver would round, cut or refuse, each with that column."""
        found: dict[int, str] = {}
        rows = [values_of(line) for line in lines] if self.converted else []
        for extra, one in enumerate(self.converted, start=len(self.copied)):
            if one.receiver.name in columns:
                position = self.copied.index(one)
                form = column_form(self._destination.cast("sent", one.receiver.name), one.receiver, one.sender)
                texts = list({text for row in rows if (text := row[position]) is not None})
                arrived = dict(zip(texts, _arrivals(pool, form, texts), strict=True))
                for n, row in enumerate(rows):
                    if (text := row[position]) is not None and not _same(form, row[extra], arrived[text]):
                        found.setdefault(n, one.name)
        return found

    def _sender_form(self, one: Copied) -> Form:
        return column_form(quote_name(self._sender, one.sender.name), one.sender, one.receiver)


def _arrivals(pool: Pool, form: Form, texts: list[str]) -> list[str | None]:
    """None for a text that the receiver's type refuses. That fails the whole query, so it is found by halving."""
    if not texts:
        return []
    sent = f"json_array_elements_text({quote_text(json.dumps(texts, ensure_ascii=False))}) WITH ORDINALITY v (sent, n)"
    try:
        with pool.session() as session:
            session.begin("SELECT")
            return [text for (text,) in session.query(f"SELECT {form.text} FROM {sent} ORDER BY n", "ROLLBACK")[0]]
    except BadValueError:
        half = len(texts) // 2
        return _arrivals(pool, form, texts[:half]) + _arrivals(pool, form, texts[half:]) if half else [None]


def _same(form: Form, expected: str | None, arrived: str | None) -> bool:
    if form.is_json and expected and arrived:
        return canonical_json(expected) == canonical_json(arrived)
    return expected == arrived
