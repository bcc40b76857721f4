"""pgEdge ACE's method as bare SQL: SHA-256 of `string_agg` for each 100,000 keys, on both sides at once."""

import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg

_BLOCK = 100_000
_QUERY = """SELECT sha256(convert_to(string_agg(t::text, '|' ORDER BY id), 'UTF8'))
            FROM inspections t WHERE id > %s AND id <= %s"""


def block_hashes(url: str) -> list[object]:
    with psycopg.connect(url) as connection:
        [(last,)] = connection.execute("SELECT max(id) FROM inspections")
        return [connection.execute(_QUERY, (start, start + _BLOCK)).fetchone() for start in range(0, last, _BLOCK)]


if __name__ == "__main__":
    with ThreadPoolExecutor() as threads:
        source, target = threads.map(block_hashes, sys.argv[1:])
    print(sum(one != other for one, other in zip(source, target, strict=True)))
