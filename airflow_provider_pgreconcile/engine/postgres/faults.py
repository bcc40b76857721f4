"""What Postgres' errors mean for an audit, in words that name the remedy and quote no row."""

from __future__ import annotations

import re

import psycopg

from ..errors import (
    AuditError,
    BadValueError,
    ConnectionFailedError,
    ConnectionLostError,
    RowSecurityError,
    StaleSnapshotError,
)
from ..model import database_label

# libpq gives no code for a failed connection. A server's own words follow their severity, in any language, and two
# blanks. The rest are logins that libpq gave up, and settings that are wrong wherever the server is.
_REFUSAL = re.compile(
    r"failed: [^\s:]+ ?:  |fe_sendauth|but SSL was required|authentication|channel binding|(session|server) is (not )?"
    r"(read-only|in hot standby)|invalid .*(value|number)|(certificate|key|service) file|definition of service"
    r"|Too many open files|certificate verify failed|does not match host name"
)
_FOR_NOW = re.compile(
    r"(database system|session|server) is |too many|connection slots|no more connections", re.IGNORECASE
)
_REMEDIES = {
    "42501": "The role needs USAGE on the schema and SELECT on what is in it, and to repair, the right to write.",
    "55P03": "Another session holds a lock on the table. Run again later, or raise lock_timeout.",
    "57014": "If the query ran out of time, raise statement_timeout.",
}
_ROW_SECURITY = "Give the role BYPASSRLS or, to compare just the rows that it sees, set allow_row_security."
# Files and functions of Postgres whose errors are about rights, the server or the shape of a query, and name only what
# is in the catalog. An error's code would not do, since a function or a foreign server can give any code to any words.
_BLIND_TO_VALUES = {
    *("aclchk.c", "rls.c", "sequence.c", "utility.c"),  # rights, and read-only transactions
    *("postgres.c", "deadlock.c", "lmgr.c", "predicate.c", "snapmgr.c"),  # timeouts, shutdowns, locks and conflicts
    *("md.c", "buffile.c", "bufmgr.c", "mcxt.c", "aset.c", "dsm_impl.c", "FileWrite", "FileWriteV"),  # disk and memory
    *("execUtils.c", "execReplication.c", "plancat.c", "rewriteHandler.c"),  # what cannot be read or written
    *("nodeSubplan.c", "parse_collate.c", "check_collation_set"),  # a subquery of many rows, and collations that clash
    *("connect_pg_server", "GetUserMapping"),  # the way to a foreign server
}
_SEE_THE_LOG = "The server's log has the full message, which may quote a value."


def connection_fault(database: str, error: psycopg.Error) -> ConnectionFailedError:
    cause = str(error).splitlines()[0].removeprefix("connection failed: ")
    message = f"Cannot connect to the {database_label(database)}: {cause}. Check that it is up, and its settings."
    refused = not isinstance(error, psycopg.OperationalError) or bool(_REFUSAL.search(str(error)))
    return ConnectionFailedError(database, message, refused, lasting=refused and not _FOR_NOW.search(str(error)))


def query_fault(database: str, error: psycopg.Error) -> AuditError:
    label, state, diagnosis = database_label(database), error.sqlstate or "08", error.diag
    if _quotes_no_value(error):
        cause, hint = diagnosis.message_primary or str(error).splitlines()[0], diagnosis.message_hint or ""
    else:
        place = "a literal or a var" if diagnosis.statement_position else "a row's value or a filter"
        cause, hint = f"{name_of_error(error)} ({state})" + f" in {place}" * state.startswith("22"), _SEE_THE_LOG
    # A foreign table's own connection fails with the same codes, but as a mere error.
    if diagnosis.severity_nonlocalized in ("FATAL", "PANIC") or (
        state.startswith("08") and diagnosis.severity_nonlocalized != "ERROR"
    ):
        return ConnectionLostError(database, f"Lost the connection to the {label}: {cause}. Run the audit again.")
    if was_raised_by_a_function(error):
        return AuditError(f"The {label} refused a query: a function raised error {state}. See the server's log.")
    if state in ("40001", "40P01"):
        return StaleSnapshotError(f"The {label} gave up a query: {cause}. On a standby, turn hot_standby_feedback on.")
    if diagnosis.source_function == "ImportSnapshot":
        return StaleSnapshotError("The session that holds the shared snapshot has gone.")
    if diagnosis.source_function == "check_enable_rls":
        return RowSecurityError(f"The {label} refused a query: {cause}. {_ROW_SECURITY}")
    kind = BadValueError if state.startswith(("22", "23")) else AuditError
    return kind(f"The {label} refused a query: {cause}. {_REMEDIES.get(state, hint)}".strip())


def _quotes_no_value(error: psycopg.Error) -> bool:
    """Whether its message and hint are known to be safe. Its detail and context are never shown."""
    diagnosis = error.diag
    if isinstance(error, psycopg.DataError):
        return False
    if not diagnosis.source_file:  # from libpq or a pooler
        return True
    # Under a context, the position is in a text that was parsed along the way, which may be a row's.
    points_at_the_query = bool(diagnosis.statement_position) and not diagnosis.context
    return points_at_the_query or not _BLIND_TO_VALUES.isdisjoint((diagnosis.source_file, diagnosis.source_function))


def name_of_error(error: psycopg.Error) -> str:
    return re.sub("(?<=.)(?=[A-Z])", " ", type(error).__name__).lower()


def was_raised_by_a_function(error: psycopg.Error) -> bool:
    """Then its message is the function's own, and may quote a row."""
    return error.diag.source_function == "exec_stmt_raise" or (error.sqlstate or "").startswith("P0")
