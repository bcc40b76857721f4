"""Runs whose reports the tests look at."""

from tests.harness import night

FORMS = """CREATE TABLE forms (id int PRIMARY KEY, officer int, head text, district text, answers jsonb, phone text,
                               visited timestamptz, amount numeric);
    INSERT INTO forms SELECT n, 1 + n % 50, 'सीता गुरुङ', 'Gorkha', '{"house": {"rooms": 4, "walls": ["stone"]}}',
                             '980000', timestamptz '2027-01-01 12:00Z' + n % 7 * interval '1 day', 100
    FROM generate_series(1, 700) n"""
EDITS = r"""UPDATE forms SET head = 'सिता गुरुङ' WHERE id = 1;
    UPDATE forms SET head = head || '  ' WHERE id = 2;
    UPDATE forms SET head = E'सीता\u200b गुरुङ', phone = '980001' WHERE id = 3;
    UPDATE forms SET head = NULL, district = '' WHERE id = 4;
    UPDATE forms SET answers = '{"house": {"rooms": 5, "walls": ["stone", "mud"]}}' WHERE id = 5;
    UPDATE forms SET district = 'GORKHA' WHERE id BETWEEN 10 AND 20;
    UPDATE forms SET visited = visited + '5:45' WHERE id BETWEEN 30 AND 33;
    UPDATE forms SET amount = amount + 0.01 WHERE id = 40;
    DELETE FROM forms WHERE id = 60"""
SETTINGS = {"phone": {"mask": True}, "head": {"severity": "high"}, "amount": {"tolerance": 0.01}}
ENTRY = {"source_table": "forms", "column_settings": SETTINGS}
TOTALS = {
    "name": "daily-totals",
    "source_table": "forms",
    "measures": {"rows": "count(*)", "total": "sum(amount)"},
    "window": {"column": "visited"},
    "relative_tolerance": 0.015,
    "drill_down": True,
}


def failed(dbs):
    dbs.load(FORMS).audit(ENTRY, at=night(0))
    dbs.target.sql("DELETE FROM forms WHERE id IN (50, 57)")
    for number in (1, 2, 3):
        dbs.audit(ENTRY, at=night(number))
    dbs.load(source="UPDATE forms SET head = 'सीता गुरुङ्ग' WHERE id = 1", target=EDITS)
    return dbs.audit(ENTRY, aggregates=[TOTALS], at=night(5), as_of=night(0).replace(year=2027, month=1, day=8))


def incomplete(dbs):
    return dbs.load(FORMS).audit("forms", "visits")


def clean(dbs):
    return dbs.load(FORMS).audit("forms")


def fleet(make_fleet, size):
    devices = make_fleet(size).load(f"{FORMS}; CREATE TABLE districts AS SELECT 'Gorkha' AS name")
    tables = ENTRY | {"where": "officer = :'officer'"}, "districts"
    devices.unplug("d1")
    devices.audit(*tables, at=night(0), offline_grace="3d")
    devices.unplug("d4")
    devices["d2"].sql(EDITS)
    devices["d3"].sql("DELETE FROM forms WHERE id = 2")
    devices.audit(*tables, at=night(2), offline_grace="3d")
    return devices.audit(*tables, at=night(2.9), offline_grace="3d")
