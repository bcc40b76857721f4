"""Random tables, types and edits. The right answer comes from comparing, in Python, what each cell was meant to be."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

from tests.harness import STRATEGIES


@dataclass(frozen=True)
class Kind:
    """Values of these types. `facts` lists different facts; each has variants, and each variant its spellings."""

    types: list
    facts: list
    normalizer: str | None = None


def facts(*values):
    return [[value.split("|")] for value in values]


KINDS = [
    Kind(["int4", "int8", "numeric", "float8"], facts("0", "1", "-1", "65536", "2147483647")),
    Kind(["int8", "numeric(30,3)"], facts("1", "4294967296", "-1", "4294967295", "9007199254740993")),
    Kind(["numeric", "float4", "float8"], facts("0|-0|0.00", "0.1|0.10", "-0.1", "1e10|10000000000", "NaN")),
    Kind(["text", "varchar(20)"], facts("", " ", "a", "A", "a ", "\\N", "a\tb", "a\\tb", "a\nb", "é", "NULL", "'")),
    Kind(["char(6)", "text"], facts("", "a", " a", "a b")),
    Kind(["bool"], facts("t|true", "f")),
    Kind(["bytea"], facts("\\x", "\\x00", "\\x0000", "\\x5c4e")),
    Kind(["uuid", "text"], facts(*(f"0000000{n}-0000-0000-0000-00000000000a" for n in range(4)))),
    Kind(
        ["date", "timestamp", "timestamptz"],
        facts("2024-01-01", "2024-01-02", "0044-03-15 BC", "infinity", "-infinity"),
    ),
    Kind(["timestamp", "timestamptz"], facts("2024-04-25 06:11:25", "2024-04-25 07:22:59.967297")),
    Kind(["interval"], facts("1 mon", "30 days", "1 hour|60 min")),
    Kind(["json", "jsonb"], facts('{"a":1,"b":2}|{"b": 2.0, "a": 1}', "[[4,5],6]", "[[4],5,6]", "null", '"1"', "1")),
    Kind(["int4[]", "numeric[]", "float8[]"], facts("{}", "{NULL}", "{1,2}", "{{1},{2}}", "[0:1]={1,2}")),
    Kind(["numrange"], facts("empty", "[1,2)|[1.0,2.00)", "[1,2]", "(,)")),
    Kind(["text"], [[["sita"], ["SITA"], [" Sita"]], [["raju"], ["RAJU "]], [[""], [" "]]], "normalize_casing"),
    Kind(["text"], [[["12"], ["१२"]], [["13"], ["१3"]]], "normalize_devanagari_digits"),
]
SERIAL = Kind(["int4", "int8", "numeric"], facts(*map(str, range(60))))


def random_cell(rng, kind):
    """NULL, or a fact and its variant."""
    if rng.random() < 0.1:
        return None
    fact = rng.randrange(len(kind.facts))
    return fact, rng.randrange(len(kind.facts[fact]))


def edited(rng, kinds, rows):
    result, hot = [], rng.randrange(-len(kinds), len(kinds))
    for row in rows:
        row = list(row)
        for position, kind in enumerate(kinds):
            if rng.random() < (0.6 if position == hot else 0.04):
                row[position] = random_cell(rng, kind)
            elif row[position] and rng.random() < 0.2:
                fact = row[position][0]
                row[position] = fact, rng.randrange(len(kind.facts[fact]))
        result += [tuple(row)] * rng.choices([0, 1, 2], [1, 20, 1])[0]
    rng.shuffle(result)
    return result


def as_sql(rng, kinds, rows, unique_columns):
    def literal(kind, cell):
        return f"$${rng.choice(kind.facts[cell[0]][cell[1]])}$$" if cell else "NULL"

    types = [rng.choice(kind.types) for kind in kinds]
    columns = [f"c{position} {type_}" for position, type_ in enumerate(types)]
    keys = [row[:unique_columns] for row in rows]
    if unique_columns and len(set(keys)) == len(keys) and all(map(all, keys)) and "json" not in types[:unique_columns]:
        columns.append(f"PRIMARY KEY ({', '.join(f'c{position}' for position in range(unique_columns))})")
    inserts = (f"INSERT INTO t VALUES ({', '.join(map(literal, kinds, row))});" for row in rows)
    return f"CREATE TABLE t ({', '.join(columns)}); {''.join(inserts)} ANALYZE t"


def meaning(cells):
    return tuple(cell and cell[0] for cell in cells)


def brute_force(source, target, key_length):
    counts = Counter()
    if not key_length:
        exact = Counter(source) & Counter(target)
        left = [Counter(map(meaning, (Counter(rows) - exact).elements())) for rows in (source, target)]
        counts["same"] = exact.total()
        counts["same_after_normalization"] = (left[0] & left[1]).total()
        counts["only_in_source"], counts["only_in_target"] = (left[0] - left[1]).total(), (left[1] - left[0]).total()
        return dict(+counts)
    by_key = defaultdict(lambda: ([], []))
    for side, rows in enumerate((source, target)):
        for row in rows:
            by_key[meaning(row[:key_length])][side].append(row)
    for ours, theirs in by_key.values():
        if Counter(ours) == Counter(theirs):
            counts["same"] += 1
        elif Counter(map(meaning, ours)) == Counter(map(meaning, theirs)):
            counts["same_after_normalization"] += 1
        elif max(len(ours), len(theirs)) > 1:
            counts["duplicate_key"] += 1
        else:
            counts["value_mismatch" if ours and theirs else "only_in_source" if ours else "only_in_target"] += 1
    return dict(counts)


@pytest.mark.parametrize("seed", range(60))
def test_counts_equal_brute_force(dbs, seed):
    rng = random.Random(seed)
    kinds = [SERIAL] * rng.randrange(2) + rng.choices(KINDS, k=rng.randint(2, 5))
    key_length = rng.randrange(3)
    rows = [tuple(random_cell(rng, kind) for kind in kinds) for _ in range(rng.choice([0, 5, 60, 60, 200]))]
    sides = [edited(rng, kinds, rows) for _ in range(2)]
    for side in sides:
        if key_length and rng.random() < 0.5:
            side[:] = {row[:key_length]: row for row in side if all(row[:key_length])}.values()
    dbs.load("", *(as_sql(rng, kinds, side, key_length) for side in sides))

    entry = {
        "source_table": "t",
        "column_settings": {
            f"c{n}": {"normalizer": kind.normalizer} for n, kind in enumerate(kinds) if kind.normalizer
        },
    } | ({"key_columns": [f"c{n}" for n in range(key_length)]} if key_length else {})
    found = {strategy: dbs.audit(entry, strategy=strategy).counts for strategy in STRATEGIES}
    assert found == dict.fromkeys(STRATEGIES, brute_force(*sides, key_length))
