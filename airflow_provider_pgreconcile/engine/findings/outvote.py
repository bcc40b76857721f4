"""Where several targets share a slice, names the database that disagrees with most others about a key."""

from __future__ import annotations

from collections.abc import Sequence

from ..diff.workbench import Workbench
from ..errors import AuditError
from ..model import Pair, RowOutcome, Side, Status
from ..sample import Sample
from ..scratch import scratch_folder
from ..sqltext import quote_text
from ..store import Store
from .stored import IS_GONE, KEY_ID, REAL, download_findings, read_findings, stored_id, values_digest


def name_odd_ones(outcomes: Sequence[RowOutcome], store: Store, bench: Workbench) -> list[RowOutcome]:
    """For the outcomes of one unit. A target without a finding for a key holds what the source does."""
    alike: dict[object, list[RowOutcome]] = {}
    for one in outcomes:
        if one.method and not one.failure:
            alike.setdefault((*one.method.key, None, *one.method.columns), []).append(one)
    voted = {pair: one for own in alike.values() for pair, one in _vote(own, store, bench).items()}
    return [voted.get(outcome.pair, outcome) for outcome in outcomes]


def _vote(compared: list[RowOutcome], store: Store, bench: Workbench) -> dict[Pair, RowOutcome]:
    """Among targets that were compared by the same key and columns."""
    if len(compared) < 2 or not any(one.count(Status.VALUE_MISMATCH) for one in compared):
        return {}
    # Under allow_missing, a target without a finding may just lack the row, so only those with one have a vote.
    silent_agree = not any(Side.TARGET in one.method.allow_missing for one in compared if one.method)
    voted = {}
    with scratch_folder() as scratch, bench.desk((), large=True) as desk:
        desk.run("CREATE TEMP TABLE votes (target INTEGER, id UBIGINT, version VARCHAR)")
        for number, outcome in enumerate(compared):
            for path in outcome.findings_files:
                if not download_findings(store, path, file := scratch / "findings.parquet"):
                    raise AuditError(f"The findings in {path} are gone. Run the audit again.")
                mismatch = f"status = '{Status.VALUE_MISMATCH}' AND left_out IS NULL"
                desk.run(f"""
                    INSERT INTO votes SELECT {number}, {KEY_ID}, if({mismatch}, {values_digest("")}, NULL)
                    FROM {read_findings([file])} WHERE {REAL} AND NOT {IS_GONE}""")
        desk.run(f"""
            CREATE TEMP TABLE odd AS SELECT target, id,
                1 + {f"{len(compared)} - count(*) OVER (PARTITION BY id)" if silent_agree else 0} AS with_source,
                count(version) OVER (PARTITION BY id, version) AS with_target,
                with_source + count(version) OVER (PARTITION BY id) AS holders,
                CASE WHEN 2 * with_source > holders THEN '{Side.TARGET}'
                     WHEN with_source = 1 AND 2 * with_target > holders THEN '{Side.SOURCE}' END AS side
            FROM votes QUALIFY version IS NOT NULL AND side IS NOT NULL""")
        for number, outcome in enumerate(compared):
            own = f"FROM odd WHERE target = {number}"
            counts = {Side(side): count for side, count in desk.run(f"SELECT side, count(*) {own} GROUP BY side")}
            voted[outcome.pair] = outcome.model_copy(update={"odd_one_out": counts})
            for path in outcome.sample_files if counts else ():
                sample = Sample.model_validate_json(store.read(path))
                ids = ", ".join(quote_text(finding.id) for finding in sample.findings)
                its_id = stored_id("id", store.digest_key)
                sides = dict(desk.run(f"SELECT {its_id}, side {own} AND {its_id} IN (SELECT unnest([{ids}]::TEXT[]))"))
                named = [
                    one.model_copy(update={"odd_one_out": Side(sides[one.id])}) if one.id in sides else one
                    for one in sample.findings
                ]
                store.write(path, Sample(findings=named).model_dump_json())
    return voted
