"""Whether each side has edited its copy of a finding's key. A repair overwrites only a copy that was left alone.

Each list of rules is DuckDB's SQL over a finding, and the first rule that holds decides. `{side}_written` says whether
a row was written since the last comparison, and is NULL where its xmin does not tell.
"""

from __future__ import annotations

from collections.abc import Collection

from ..model import Both, Edited, Side, Snapshot
from ..sqltext import quote_text
from .coverage import Covered
from .past import Past
from .stored import MISMATCHING_CELLS

Rules = list[tuple[str | bool, Edited | str]]


def earlier_state(same_digests: bool) -> str:
    """What the rules need to know of an earlier finding, as `prior`."""
    own = (f"{side}_{name} := {side}_{name}" for side in Side for name in ("edited", "rows", "digest"))
    return f"struct_pack({', '.join(own)}, same_digests := {same_digests})"


def edited_sql(past: Past, now: Both[Snapshot], side: Side, has_earlier: bool, is_lost: bool) -> str:
    """`is_lost` says that some earlier findings are gone."""
    if not past.last:
        return f"'{Edited.NEVER_COMPARED}'"
    # Else a key without an earlier finding need not have agreed.
    knows_findings = not is_lost and past.last.scope.pairing == past.scope.pairing
    edited = _first_of(_of_a_new_finding(past, now, side, knows_findings))
    if has_earlier:
        edited = f"if(prior IS NULL, {edited}, {_first_of(_of_an_open_finding(past, now, side))})"
    return _for_new_columns(past, edited)


def _of_a_new_finding(past: Past, now: Both[Snapshot], side: Side, knows_findings: bool) -> Rules:
    other, lacks = side.other, f"{side}_rows = 0"
    covered = f"if({lacks}, {other}_covered, {side}_covered)"
    # Otherwise a row may be on one side only because it has entered or left the filter there.
    same_rows = bool(past.last and past.scope.has_rows_of(past.last.scope)) and not past.may_drift
    return [
        (f"{side}_written", Edited.YES),
        (f"{lacks} AND {other}_written", Edited.NO),  # it is new
        (f"{lacks} AND ({past.may_be_new_target(now)} OR {covered} = {Covered.NONE:d})", Edited.NEVER_COMPARED),
        (not (knows_findings and all(past.goes_on(either, now) for either in Side)), Edited.UNKNOWN),
        (f"{lacks} AND NOT {other}_written AND {same_rows}", Edited.YES),  # it was deleted
        (f"{lacks} OR {side}_written IS NULL", Edited.UNKNOWN),
        (f"{covered} = {Covered.NONE:d}", Edited.NEVER_COMPARED),
        (f"{covered} = {Covered.PERHAPS:d}", Edited.UNKNOWN),
        (f"{other}_rows = 0 AND NOT {same_rows}", Edited.UNKNOWN),
        (f"NOT {other}_written AND NOT ({_differs_in(_new_columns(past))})", Edited.UNKNOWN),  # as after a restore
        (True, Edited.NO),
    ]


def _of_an_open_finding(past: Past, now: Both[Snapshot], side: Side) -> Rules:
    other = side.other
    came_or_went = Both.of(lambda either: f"{either}_rows <> prior.{either}_rows")
    moved = Both.of(
        lambda either: (
            f"""if(prior.same_digests, {either}_digest IS DISTINCT FROM prior.{either}_digest,
                              {came_or_went[either]} OR {either}_rows > 0 AND {either}_written)"""
        )
    )
    # By a repair, or else by a sync after which the other side has moved on.
    caught_up = f"""prior.same_digests AND {side}_digest IS NOT DISTINCT FROM prior.{other}_digest
        AND (repaired_on = '{side}' OR {side}_repaired OR {other}_digest IS DISTINCT FROM prior.{side}_digest)"""
    was_replaced = " OR ".join(f"({moved[one]}) IS NOT FALSE" for one in Side if not past.goes_on(one, now))
    return [
        (was_replaced or False, Edited.UNKNOWN),
        (caught_up, Edited.NO),
        (f"NOT {side}_repaired AND ({moved[side]} OR repaired_on = '{side}')", Edited.YES),
        (f"NOT prior.same_digests AND (({moved[side]}) IS NULL OR {side}_covered > 0)", Edited.UNKNOWN),
        (True, f"prior.{side}_edited"),
    ]


def _for_new_columns(past: Past, edited: str) -> str:
    """A cell that the last comparison left out need not have agreed then."""
    if not (new := _new_columns(past)):
        return edited
    never = new.difference(*(baseline.scope.columns for baseline in past.here))
    least: Rules = [
        (_differs_in(new - never), Edited.UNKNOWN),
        (_differs_in(never), Edited.NEVER_COMPARED),
        (True, Edited.NO),
    ]
    in_order = [str(one) for one in Edited]
    return f"{in_order}[greatest(list_position({in_order}, {edited}), list_position({in_order}, {_first_of(least)}))]"


def _new_columns(past: Past) -> set[str]:
    return set(past.scope.columns).difference(past.last.scope.columns if past.last else ())


def _differs_in(columns: Collection[str]) -> str:
    differing = f"list_transform({MISMATCHING_CELLS}, lambda c: c.column)"
    return f"list_has_any([{', '.join(map(quote_text, sorted(columns)))}], {differing})" if columns else "false"


def _first_of(rules: Rules) -> str:
    cases = []
    for condition, answer in (rule for rule in rules if rule[0]):
        cases.append(f"WHEN {condition} THEN {quote_text(answer) if isinstance(answer, Edited) else answer}")
        if condition is True:
            break
    return f"CASE {' '.join(cases)} END"
