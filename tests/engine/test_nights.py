"""Many nights under a fake clock, held against a model that knows every row."""

import random
from dataclasses import dataclass, field

import pytest

from dev.cluster import free_port
from tests.harness import night

SIDES = ("source", "target")
TABLE = "CREATE TABLE t (id int PRIMARY KEY, day int, v int, at timestamptz)"
GRACE = 3  # nights


@dataclass
class Model:
    """A row is its day, its value and the night on which it was written."""

    rows: dict = field(default_factory=lambda: {side: {} for side in SIDES})
    open: dict = field(default_factory=dict)  # by key: the night on which it was first seen, and its copies then
    replaced: bool = False

    def copies(self, key):
        return tuple(row and row[:2] for row in (self.rows[side].get(key) for side in SIDES))


def live_a_day(chance, model, number, keys):
    rows = model.rows
    for _ in range(chance.randrange(6)):
        side, other = chance.sample(SIDES, 2)
        key, deed = chance.choice([*rows[side], *model.open, next(keys)]), chance.choice("nnneessssd")
        if deed == "n":
            rows[side][next(keys)] = number, chance.randrange(10**6), number
        elif deed == "e" and key in rows[side]:
            rows[side][key] = rows[side][key][0], chance.randrange(10**6), number
        elif deed == "s" and key in rows[side]:
            rows[other][key] = rows[side][key]
        elif deed == "d":
            rows[side].pop(key, None)


def store(database, before, after, replaces):
    changed = after if replaces else {key: row for key, row in after.items() if before.get(key) != row}
    statements = (
        ["TRUNCATE t"] if replaces else [f"DELETE FROM t WHERE id = {key}" for key in before.keys() - after.keys()]
    )
    statements += [
        f"""INSERT INTO t VALUES ({key}, {day}, {v}, '{night(at - 0.1)}')
            ON CONFLICT (id) DO UPDATE SET v = excluded.v, at = excluded.at"""
        for key, (day, v, at) in changed.items()
    ]
    database.sql(";".join(statements) or "SELECT")


@pytest.mark.parametrize("seed", range(12))
def test_no_finding_goes_without_a_word(dbs, pgreconcile, seed):
    chance, model, keys = random.Random(seed), Model(), iter(range(1, 10**6))
    window, may_lack, until = chance.choice([0, 1, 3]), chance.random() < 0.3, chance.random() < 0.3
    entry = {"source_table": "t", "exclude_columns": "at", "where": "day >= :'first'", "incremental": seed % 2 == 0}
    entry |= {"allow_missing": "target"} if may_lack else {}
    entry |= {"until": {"column": "at", "age": "12h"}} if until else {}
    shared = {"missing_grace": f"{GRACE}d", "offline_grace": "30d", "keep_runs": 1, "max_missing": 1}
    shared |= {"settle": "0.05s"} if chance.random() < 0.2 else {}
    shared |= {"accept": [{"table": "t", "key": 1, "reason": "Known", "expires": "2999-01-01"}]}
    dbs.load(f"{TABLE}; INSERT INTO t VALUES (0, 99, 0, '2020-01-01')")  # so that no side is ever empty
    ever_shared, never_shared = set(), set()
    lost, last, urls = set(), None, {side: {"url": getattr(dbs, side).url} for side in SIDES}

    for number in range(1, 15):
        before = {side: dict(rows) for side, rows in model.rows.items()}
        live_a_day(chance, model, number, keys)
        if replaces := chance.random() < 0.1:
            model.rows["target"], model.replaced = dict(model.rows["source"]), True
        store(dbs.source, before["source"], model.rows["source"], replaces=False)
        store(dbs.target, before["target"], model.rows["target"], replaces)
        dbs.target.sql("INSERT INTO t VALUES (0, 99, 0, '2020-01-01') ON CONFLICT DO NOTHING")

        ever_shared |= model.rows["source"].keys() & model.rows["target"].keys()
        is_offline = last and chance.random() < 0.2
        target = {"host": "127.0.0.1", "port": free_port()} if is_offline else urls["target"]
        first = number - window + 1 if window else 0
        settings = shared | {
            "vars": {"first": first},
            "databases": {"source": urls["source"], "targets": {"d": target}},
        }
        tonight = entry | {"shards": chance.choice([1, 1, 3])}
        audited = dbs.audit(tonight, at=night(number), **settings)
        assert audited.verdict != "error", audited.terminal
        reported = {int(row["key"][0]): row for row in audited.findings if row["state"] in ("new", "still_open")}
        if is_offline:
            assert reported.keys() == model.open.keys()
            assert (audited.verdict == "fail") == (last.verdict == "fail"), audited.terminal
            continue

        def differs(key):
            source, target = model.copies(key)
            return source != target and not (may_lack and not target)

        known = {key for rows in model.rows.values() for key, row in rows.items() if row[0] >= first}
        fresh = {key for rows in model.rows.values() for key, row in rows.items() if until and row[2] == number}
        gone = {
            state: {int(row["key"][0]) for row in audited.findings if row["state"] == state}
            for state in ("vanished", "lost")
        }
        moved = {
            key for key, (_, then) in model.open.items() if [*map(bool, then)] == [*map(bool, model.copies(key))][::-1]
        }
        # All that differs within the filter is reported, and so is all that was, wherever the filter has gone.
        due = set(filter(differs, known - fresh)) | set(filter(differs, model.open.keys() - moved))
        assert due <= reported.keys() <= set(filter(differs, model.rows["source"].keys() | model.rows["target"].keys()))
        closed = model.open.keys() - reported.keys()
        assert audited.result.history["resolved"] >= len(closed - gone["vanished"] - gone["lost"]), audited.terminal
        assert not any(any(model.copies(key)) for key in gone["vanished"])
        assert gone["lost"] >= {key for key in lost if not any(model.copies(key))}
        assert model.replaced or may_lack or gone["lost"] <= lost
        for key in closed - {1}:  # a new row that never arrived is not resolved
            if key in never_shared and not any(model.copies(key)):
                assert key in gone["lost" if model.replaced and not model.open[key][1][0] else "vanished"]
        for key in reported.keys() & model.open.keys() - {1}:
            is_old = number - model.open[key][0] > GRACE and model.open[key][1] == model.copies(key)
            assert audited.verdict == "fail" or not is_old
        assert audited.verdict == "fail" or not gone["lost"]
        assert audited.verdict != "pass" or not (reported or gone["vanished"])

        def since(key, number=number):
            return model.open[key][0] if model.open.get(key, [0, 0])[1] == model.copies(key) else number

        model.open = {key: (since(key), model.copies(key)) for key in reported}
        lost, last, model.replaced = gone["lost"], audited, False
        never_shared = {key for key in reported if key not in ever_shared}
        if chance.random() < 0.2:
            config = dbs.config_file(tonight, **settings)
            assert pgreconcile("repair", "--config", config, "--apply", "--to", chance.choice(SIDES)).code < 2
            for side in SIDES:
                for key, day, v in getattr(dbs, side).sql("SELECT id, day, v FROM t WHERE id > 0"):
                    model.rows[side].setdefault(key, (day, v, 0))
            never_shared -= model.rows["source"].keys() & model.rows["target"].keys()
