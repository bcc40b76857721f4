"""What the user has asked a repair to do."""

from __future__ import annotations

from dataclasses import dataclass

from ..config import TableEntry
from ..errors import AuditError
from ..model import Mode, Side, Triggers


@dataclass(frozen=True)
class Choices:
    mode: Mode
    to: Side
    overwrite_edits: bool
    triggers: Triggers
    allow_mass_delete: bool


@dataclass(frozen=True)
class Request:
    """The options of the command or the operator. Those that are given win over the top of the config."""

    apply: bool = False
    mode: Mode | None = None
    to: Side | None = None
    overwrite_edits: bool = False
    triggers: Triggers | None = None
    allow_mass_delete: bool = False

    def side_for(self, entry: TableEntry) -> Side:
        return entry.to if entry.sets("to") or not self.to else self.to

    def choices_for(self, entry: TableEntry) -> Choices:
        """Where they disagree with a table's own settings, neither may make the other write more."""
        if self.to and self.side_for(entry) is not self.to:
            raise AuditError(f"Its entry says to: {entry.to}, but the {self.to} was asked for. Ask for neither side.")
        asked = [*filter(None, [self.mode]), *([entry.mode] if entry.sets("mode") or not self.mode else [])]
        mode = min(asked, key=lambda mode: mode.rank)
        overwrites = entry.overwrite_edits or (self.overwrite_edits and not entry.sets("overwrite_edits"))
        to = self.side_for(entry)
        triggers = self.triggers or entry.triggers
        if entry.sets("triggers") and triggers is not entry.triggers:
            triggers = Triggers.GUARDED
        # A target that mirrors the source is meant to have no edits of its own.
        overwrites |= mode is Mode.MIRROR and to is Side.TARGET
        return Choices(mode, to, overwrites, triggers, self.allow_mass_delete)
