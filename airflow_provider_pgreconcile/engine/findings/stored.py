"""DuckDB's SQL for reading findings. docs/output.md describes their columns."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from ..model import ChangedOn, Edited, Side, State, Status
from ..sqltext import quote_text
from ..store import Store
from .seal import unseal

REAL = f"status NOT IN ('{Status.SAME}', '{Status.SAME_AFTER_NORMALIZATION}')"
IS_GONE = f"(state IN ('{State.VANISHED}', '{State.LOST}')) IS TRUE"  # then the rest is as it was last seen
CARRIES_OVER = f"state IS DISTINCT FROM '{State.VANISHED}'"  # a row vanishes once, and is no finding of later runs
IS_OPEN = f"{REAL} AND left_out IS NULL AND NOT {IS_GONE}"
MISMATCHING_CELLS = f"list_filter(cells, lambda c: c.status = '{Status.VALUE_MISMATCH}')"
# The same for a key in all looks at a pair of tables. It is never stored, since a masked key could be guessed from it.
KEY_ID = "hash(coalesce(identity, key::VARCHAR) || ' ' || nth)"
SEALED = ".sealed.parquet"  # ends the name of a file whose key is masked
_EDITED = [f"{side}_edited" for side in Side]


def download_findings(store: Store, path: str, file: Path) -> bool:
    """Makes a local copy of a run's findings, with masked keys in the clear, to compare or repair by.

    False if they are gone, or the secret that they were sealed with is.
    """
    if not path.endswith(SEALED):
        return store.download(path, file)
    cover = file.with_suffix(SEALED)
    try:
        return store.download(path, cover) and unseal(cover, file, store.digest_key)
    finally:
        cover.unlink(missing_ok=True)


def stored_id(key_id: str, secret: str) -> str:
    """What a sample holds in place of a `KEY_ID`."""
    return f"left(sha256({quote_text(secret)} || ' id ' || {key_id}), 16)"


def read_findings(files: Iterable[Path]) -> str:
    paths = ", ".join(quote_text(str(file)) for file in files)
    return f"read_parquet([{paths}], hive_partitioning = false, union_by_name = true)"


def read_findings_of_any_age(files: Iterable[Path]) -> str:
    """With their `filename`, and the columns that earlier releases did not write."""
    texts, flags = ("left_out", "last_known_on", *_EDITED), ("accepted", "outside", "was_shared")
    later = ", ".join([*(f"NULL::VARCHAR AS {name}" for name in texts), *(f"NULL::BOOL AS {name}" for name in flags)])
    derived = [
        f"""coalesce({name}, CASE coalesce(last_known_on, changed_on) WHEN '{side.other}' THEN '{Edited.NO}'
            WHEN '{ChangedOn.UNKNOWN}' THEN '{Edited.UNKNOWN}' ELSE '{Edited.YES}' END) AS {name}"""
        for side, name in zip(Side, _EDITED, strict=True)
    ]
    derived += ["coalesce(was_shared, change = 'deleted', false) AS was_shared"]
    derived += [f"{name} IS TRUE AS {name}" for name in ("accepted", "outside")]
    stored = f"SELECT *, filename FROM {read_findings(files)} UNION ALL BY NAME (SELECT {later} LIMIT 0)"
    return f"(SELECT * REPLACE ({', '.join(derived)}) FROM ({stored}))"


def timestamp(moment: datetime) -> str:
    return f"make_timestamp({round(moment.timestamp() * 10**6)})"


def values_digest(secret: str) -> str:
    """Stays the same while what differs does: the mismatching cells or, where those do not tell, the whole rows."""
    cells = f"list_transform({MISMATCHING_CELLS}, lambda c: concat(c.column, ':', md5(c.source), ':', md5(c.target)))"
    masked = f"list_bool_or(list_transform({MISMATCHING_CELLS}, lambda c: c.masked))"
    return f"""md5({quote_text(secret)} || status || if(status = '{Status.VALUE_MISMATCH}' AND NOT {masked},
        array_to_string(list_sort({cells}), ' '), concat(source_digest, ':', target_digest)))"""
