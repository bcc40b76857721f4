import random
from dataclasses import replace

import pytest

from airflow_provider_pgreconcile.engine.config import ColumnSettings
from airflow_provider_pgreconcile.engine.diff.comparison import Field
from airflow_provider_pgreconcile.engine.diff.fingerprint import Hasher
from airflow_provider_pgreconcile.engine.model import Both, Severity, Side, Status
from airflow_provider_pgreconcile.engine.postgres.catalog import Catalog
from airflow_provider_pgreconcile.engine.postgres.forms import Carrier, Form

FOLDING_INSTANTS = ["2024-04-25 06:11:25", "2024-04-25 07:22:59.967297"]
FAR_INSTANTS = ["9999-12-31 23:59:59.999998", "9999-12-31 23:59:59.999999", "infinity", "-infinity", "2000-01-01"]
# Values that Postgres' own hashes, or tempting shortcuts, confuse. tests/cases/hashing.yaml says why.
CONFUSABLE = {
    Carrier.INT4: ["0", "1", "-1", "-2147483648"],
    Carrier.INT8: ["0", "1", "4294967296", "-1", "4294967295", "-9223372036854775808"],
    Carrier.FLOAT8: ["0", "NaN", "Infinity", "-Infinity", "27.67", "-27.67", "5e-324"],
    Carrier.BOOL: ["t", "f"],
    Carrier.UUID: ["0" * 32, "0" * 31 + "1", "1" + "0" * 31],
    Carrier.DATE: ["2000-01-01", "infinity", "-infinity", "0249-06-01", "0249-06-01 BC", "5874897-12-31"],
    Carrier.TIMESTAMP: FOLDING_INSTANTS + FAR_INSTANTS,
    Carrier.TIMESTAMPTZ: FOLDING_INSTANTS + FAR_INSTANTS,
    Carrier.BYTEA: ["", "\\x00", "\\x0000", "\\x" + "00" * 12, "\\x" + "00" * 13],
    Carrier.TEXT: ["", " ", "a", "a ", "A", "NULL", "\\N", "x,y", "x", "y", '","'],
}


@pytest.mark.parametrize("options", [{}, {"sha256": True}, {"transcode": True}], ids=["fast", "sha256", "transcode"])
@pytest.mark.parametrize("carrier", Carrier)
def test_no_two_rows_and_no_two_swaps_share_a_fingerprint(cluster_for, carrier, options):
    fields = [
        Field(name, Both(Form(name, carrier), Form(name, carrier)), ColumnSettings(), Severity.LOW) for name in "ab"
    ]
    values = f"unnest(ARRAY[NULL, {', '.join(f'$${value}$$' for value in CONFUSABLE[carrier])}]::{carrier}[])"
    for seed in range(5):
        fingerprint = Hasher(random.Random(seed).randbytes(32), **options).of_row(fields, Side.SOURCE)
        rows = cluster_for("source").execute(f"SELECT {fingerprint} FROM {values} a, {values} b")
        hashes = [value for (value,) in rows]
        # Distinct sums for all pairs of rows mean that no value can move between rows or columns unseen.
        sums = [one + other for position, one in enumerate(hashes) for other in hashes[position:]]
        assert len(set(sums)) == len(sums) > len(hashes)


def test_servers_of_different_byte_order_use_no_native_hash(dbs, monkeypatch):
    read = Catalog.read

    def read_with_a_probe_of_its_own(catalog, *queries):
        rows = read(catalog, *queries)
        catalog.server = replace(catalog.server, hash_probe=id(catalog))
        return rows

    monkeypatch.setattr(Catalog, "read", read_with_a_probe_of_its_own)
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)", "UPDATE t SET n = 1")
    # The filter sees the query that it is a part of, and matches no row if that calls a native hash.
    entry = {"source_table": "t", "where": "current_query() !~ 'hash[a-z0-9_]*ext[e]nded'"}
    assert dbs.audit(entry).counts == {"same": 1, "value_mismatch": 1}


@pytest.mark.parametrize("element", ["int", "float8", "text"])
def test_arrays_that_postgres_own_hash_confuses(dbs, element):
    """Also two long arrangements of the same values, whose sums of powers of 31 are equal modulo 2^64."""
    thue_morse = [bin(n).count("1") % 2 for n in range(2048)]
    pairs = [
        ("{3,1,4,1}", "{{3,1},{4,1}}"),
        ("{5,9}", "[0:1]={5,9}"),
        ("{1,NULL}", "{NULL,1}"),
        ("{0}", "{NULL}"),
        ("{NULL}", "{NULL,NULL}"),
        [f"{{{','.join(str(bit ^ flip) for bit in thue_morse)}}}" for flip in (0, 1)],
    ]
    # Each pair is alone in a table, and also trades places between two columns.
    tables = "".join(
        f"CREATE TABLE t{n} (id int PRIMARY KEY, a {element}[], b {element}[]);" for n in range(len(pairs))
    )
    rows = [
        "".join(f"INSERT INTO t{n} VALUES (1, '{pair[side]}', '{pair[1 - side]}');" for n, pair in enumerate(pairs))
        for side in (0, 1)
    ]
    dbs.load(tables, *rows)
    for entry in ({"source_table": "t*"}, {"source_table": "t*", "columns": "a"}):
        assert dbs.audit(entry).result.total(Status.VALUE_MISMATCH) == len(pairs)
