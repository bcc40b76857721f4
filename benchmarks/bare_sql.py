"""Runs one statement on each server at the same time, and fetches its rows: the least that a check could do."""

import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg


def fetch(url: str, statement: str) -> int:
    with psycopg.connect(url) as connection:
        return len(connection.execute(statement.encode()).fetchall())


with ThreadPoolExecutor() as threads:
    print(list(threads.map(fetch, sys.argv[1:3], sys.argv[3:5])))
