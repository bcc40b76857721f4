from contextlib import ExitStack

import pytest

from dev.relay import Relay

# More rows than a glance takes, so that each step of the row diff has its turn.
TABLES = """CREATE TABLE t (id int PRIMARY KEY, v text);
    INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 300) n;
    CREATE TABLE same AS TABLE t"""
DIFFERENCES = "UPDATE t SET v = 'x' WHERE id % 10 = 0; DELETE FROM t WHERE id = 1"
RIGHT = {"same": 269, "value_mismatch": 30, "only_in_source": 1}


@pytest.fixture
def differing(dbs):
    return dbs.load(TABLES, target=DIFFERENCES)


@pytest.fixture
def relays(differing):
    """The two databases' URLs lead through these from now on."""
    with ExitStack() as stack:
        found = [stack.enter_context(Relay(one.cluster.port)) for one in (differing.source, differing.target)]
        for database, relay in zip((differing.source, differing.target), found, strict=True):
            database.url = database.cluster.url(database.name, relay.port)
        yield found
