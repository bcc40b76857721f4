import pytest


@pytest.mark.parametrize(
    ("kind", "source", "target", "hint"),
    [
        ("text", "'Gorkha'", "'GORKHA'", "Every mismatch in v would vanish with normalize_casing."),
        ("text", "'12'", "'१२'", "normalize_devanagari_digits"),
        ("text", "'2024-03-25'", "'25/03/2024'", "normalize_date"),
        ("text", "'9800000102'", "'+977 980-000-0102'", "normalize_phone_number"),
        ("text", "NULL", "''", "is NULL against empty text"),
        ("text", "'abcdef' || n", "'abcd'", "cut off after 4 characters on the target"),
        ("timestamptz", "'2027-01-01 12:00Z'", "'2027-01-01 12:00+05:45'", "off by 5 h 45 min, earlier on the target"),
        ("text", "'Minor'", "'Severe'", None),
        ("timestamptz", "'2027-01-01 12:00Z'", "'2027-01-01 12:01Z'", None),
    ],
)
def test_hints_about_values(dbs, kind, source, target, hint):
    rows = "INSERT INTO t SELECT n, {} FROM generate_series(1, 3) n"
    audited = dbs.load(f"CREATE TABLE t (id int PRIMARY KEY, v {kind})", *map(rows.format, (source, target))).audit()
    assert audited.verdict == "fail"
    assert [hint in text for text in audited.table.hints] == [True] * bool(hint)


def test_a_hint_about_keys_and_one_from_a_part_of_the_findings(dbs):
    rows = "INSERT INTO t SELECT n, '{0}' FROM generate_series(1, 6000) n UNION SELECT '{0}', ''"
    dbs.load("CREATE TABLE t (id text PRIMARY KEY, v text)", *(rows.format(v).replace("n,", "n::text,") for v in "aA"))
    values, keys = dbs.audit().table.hints
    assert values.startswith("5,000 of 5,000 mismatches examined in v would vanish")
    assert keys.startswith("1 pair(s) of one-sided keys differ only in case")
