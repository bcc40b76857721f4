"""A repair, for every interface."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..engine.audit import Audit
from ..engine.errors import ConfigError
from ..engine.model import Mode, RepairResult, Side, Triggers

# The code that writes is imported only when it is asked for, so that an audit starts without it.
if TYPE_CHECKING:
    from ..engine.repair.choices import Request
    from ..engine.repair.run import Repair


def read_request(
    apply: bool,
    mode: str | None = None,
    to: str | None = None,
    overwrite_edits: bool = False,
    triggers: str | None = None,
    allow_mass_delete: bool = False,
) -> Request:
    from ..engine.repair.choices import Request

    if not all(isinstance(flag, bool) for flag in (apply, overwrite_edits, allow_mass_delete)):  # "false" is true
        raise ConfigError("apply, overwrite_edits and allow_mass_delete must be True or False.")
    try:
        how, side = Mode(mode) if mode else None, Side(to) if to else None
        guard = None if triggers is None else Triggers(triggers)
    except ValueError:
        raise ConfigError(
            "mode must be insert, upsert or mirror; to must be target or source; and triggers guarded, on or off."
        ) from None
    return Request(apply, how, side, overwrite_edits, guard, allow_mass_delete)


def open_repair(name: str, request: Request, only: Sequence[str] = ()) -> Repair:
    from ..engine.repair.run import Repair

    return Repair(name, request, only)


def run_repair(
    audit: Audit, repair: Repair, run_id: str | None, shown_by: Sequence[str] = (), lists_rows: bool = False
) -> RepairResult:
    """A dry run that `lists_rows` can be named in `shown_by` of a later repair, which then writes only those."""
    repair.repair(audit, audit.history.audited(run_id), shown_by)
    if lists_rows:
        repair.save_dry_run(audit)
    return repair.finish(audit)
