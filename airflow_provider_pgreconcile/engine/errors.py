"""Errors whose message is meant for users: each names a cause and, where there is one, a remedy."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches


class AuditError(Exception):
    """Something that was asked for could not be checked."""


class ConfigError(AuditError):
    """The config is wrong. The message has one line for each problem."""

    def __init__(self, message: str, settings: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        # Where the config would have put its runs, so that this error can be reported there.
        self.location = {
            key: value
            for key, value in (settings or {}).items()
            if key in ("name", "output_dir") and value and isinstance(value, str)
        }


class ConnectionFailedError(AuditError):
    """A database could not be reached or stopped answering. Trying again may help."""

    def __init__(self, database: str, message: str, refused: bool = False, lasting: bool = False) -> None:
        super().__init__(message)
        self.database = database
        self.refused = refused  # by the server itself, which is therefore not offline
        self.lasting = lasting  # as a wrong password is, which is not worth another try


class ConnectionLostError(ConnectionFailedError):
    """It had been open, so another may well work."""


class DamagedFileError(AuditError):
    """A stored file cannot be read as what it should be."""


class BadValueError(AuditError):
    """Postgres refused a value."""


class RowSecurityError(AuditError):
    """A policy would have hidden rows from a query."""


class StaleSnapshotError(AuditError):
    """A snapshot is of no more use, as when a table was rewritten or a standby moved on. A fresh one may be."""


def some_of(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def closest(word: str, candidates: Iterable[str]) -> str | None:
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(word.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def did_you_mean(word: str, candidates: Iterable[str], otherwise: str = "") -> str:
    """A sentence to append to a message, with its leading blank."""
    match = closest(word, candidates)
    return f" Did you mean '{match}'?" if match else f" {otherwise}".rstrip()


class SameTableError(AuditError):
    def __init__(self) -> None:
        super().__init__("The source and the target are the very same table. Check both connections.")
