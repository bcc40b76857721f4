"""What is compared, by whom, and the right answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Any

from . import contenders as tools
from .contenders import Answer, Contender

SHAPES = ("uuid_key", "text_key", "documents", "arrays", "long_text", "wide")


@dataclass(frozen=True)
class Workload:
    name: str
    scripts: Sequence[str]
    tables: list[dict[str, Any]]
    answer: Answer = field(default_factory=dict)
    others: Sequence[Contender] = ()
    ours: Contender = tools.COMMAND
    round_trip_seconds: float = 0
    count_bytes: bool = True
    # SQL for the target that undoes its differences, and run again redoes them. An untimed run comes in between.
    toggle: str | None = None
    second_night: bool = False  # an untimed run comes first, so that the findings have a history
    reset: Sequence[str] = ()  # SQL for the target, before each run
    settings: dict[str, Any] = field(default_factory=dict)  # for the config, beside its tables


def _pair(source: str, target: str, casing_on: str | None = None, **options: object) -> dict[str, Any]:
    settings = {"column_settings": {casing_on: {"normalizer": "normalize_casing"}}} if casing_on else {}
    return {"source_table": source, "target_table": target, **settings, **options}


def workloads(rows: int) -> list[Workload]:
    def variant(name: str, script: str, answer: Answer, *others: Contender, casing_on: str | None = None) -> Workload:
        return Workload(name, ["inspections", script], [_pair("inspections", name, casing_on)], answer, others)

    def small(name: str, prefix: str, tables: int, mismatches: int) -> Workload:
        pairs = [_pair(f"{prefix}_{n}", f"{prefix}_{n}") for n in range(1, tables + 1)]
        return Workload(name, ["small"], pairs, {"mismatches": mismatches}, [tools.TLF_PGRECONCILE])

    def aggregate(name: str, key: str, bare: str, groups_off: int, *others: Contender, **options: Any) -> Workload:
        measures = {"rows": "count(*)", "total": "sum(amount)", "lat": "sum(lat)"}
        check = _pair("inspections", "few", measures=measures, group_by=[key], **options)
        sql = tools.bare_sql(*(bare.format(", ".join(measures.values()), table) for table in ("inspections", "few")))
        answer = {"groups off": groups_off}
        return Workload(name, ["inspections", "few"], [], answer, [sql, *others], settings={"aggregates": [check]})

    for_few = tools.reladiff("--bisection-factor", "512", "--bisection-threshold", "5000")
    for_many = tools.reladiff("--bisection-threshold", "100000")
    identical = Workload("identical", ["inspections"], [_pair("inspections", "inspections")])
    few = variant("few", "few", {"mismatches": rows // (rows // 100 + 11)}, for_few)
    equal_tables, ten_tables = small("200 equal tables", "equal", 200, 0), small("10 tables", "edited", 10, 10)
    edited_tables = small("200 edited tables", "edited", 200, 200)
    changed = range(rows // 100 + 11, rows + 1, rows // 100 + 11)
    updated = {key: date(2024, 1, 1) + timedelta(seconds=key * 13.000007) for key in changed}
    off_by_month = len({(day.year, day.month, key % 3) for key, day in updated.items()})
    in_airflow = (tools.OPERATOR, tools.TASK_GROUP, tools.EMPTY_DAG)
    sliced = [_pair(name, name, where="officer = :'officer'") for name in ("surveys", "members")]
    fleet = Workload("fleet", ["fleet"], [_pair("districts", "districts"), *sliced], {"mismatches": 5}, in_airflow)
    return [
        replace(identical, others=[tools.reladiff(), tools.ACE_METHOD]),
        few,
        replace(
            few,
            name="few, incremental",
            tables=[_pair("inspections", "few", incremental=True)],
            toggle=f"UPDATE few SET amount = -amount WHERE id % {rows // 100 + 11} = 0",
        ),
        variant("percent", "percent", {"mismatches": rows // 101}, for_many),
        variant("cosmetic", "cosmetic", {"forgiven": rows}, tools.TLF_PGRECONCILE, casing_on="severity"),
        *(Workload(name, ["shapes"], [_pair(name, name)], {"mismatches": 50}, [for_few]) for name in SHAPES),
        equal_tables,
        edited_tables,
        replace(edited_tables, name="200 edited tables, second night", second_night=True, others=()),
        variant("rewritten", "extremes", {"mismatches": rows}),
        variant("emptied", "extremes", {"missing": rows}),
        replace(
            few, name="normalized key", tables=[_pair("inspections", "few", "uid", key_columns=["uid"])], others=()
        ),
        *(replace(one, name=f"{one.name}, 200 ms", round_trip_seconds=0.2, others=()) for one in (few, identical)),
        replace(equal_tables, name="200 equal tables, 200 ms", round_trip_seconds=0.2, others=()),
        *(replace(one, name=f"{one.name}, Airflow", others=in_airflow, count_bytes=False) for one in (ten_tables, few)),
        aggregate(
            "aggregate by month",
            "severity",
            "SELECT date_trunc('month', updated_at), severity, {} FROM {} GROUP BY 1, 2",
            off_by_month,
            window={"column": "updated_at", "every": "month", "last": 1200},
        ),
        aggregate(
            "100,000 groups",
            "part",
            "SELECT id % 100000, {} FROM {} GROUP BY 1",
            len({key % 100_000 for key in changed}),
            computed={"part": "id % 100000"},
        ),
        replace(small("1,500 tables", "many", 1500, 0), scripts=["many"], others=[tools.TASK_GROUP], count_bytes=False),
        replace(fleet, count_bytes=False, settings={"offline_grace": "7d"}),
        Workload(
            "first sync",
            ["inspections", "unfilled"],
            [_pair("inspections", "unfilled")],
            others=[tools.PIPED_COPY],
            ours=tools.SYNC,
            count_bytes=False,
            reset=["TRUNCATE unfilled", "CHECKPOINT"],
        ),
        Workload(
            "repair of percent",
            ["inspections", "percent"],
            [_pair("inspections", "percent")],
            ours=tools.REPAIR,
            count_bytes=False,
            reset=["UPDATE percent SET severity = 'Destroyed' WHERE id % 101 = 0", "VACUUM percent"],
        ),
        replace(
            ten_tables,
            name="start-up",
            ours=tools.HELP,
            others=[tools.VALIDATE, tools.IMPORT_SDK, tools.IMPORT_PROVIDER],
            count_bytes=False,
        ),
    ]
