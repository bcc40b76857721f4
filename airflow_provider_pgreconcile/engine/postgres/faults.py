"""What Postgres' errors mean for an audit, in words that name the remedy and quote no row."""

from __future__ import annotations

import re

import psycopg

from ..errors import AuditError, BadValueError, ConnectionFailedError, ConnectionLostError, StaleSnapshotError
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


def connection_fault(database: str, error: psycopg.Error) -> ConnectionFailedError:
    cause = str(error).splitlines()[0].removeprefix("connection failed: ")
    message = f"Cannot connect to the {database_label(database)}: {cause}. Check that it is up, and its settings."
    refused = not isinstance(error, psycopg.OperationalError) or bool(_REFUSAL.search(str(error)))
    return ConnectionFailedError(database, message, refused, lasting=refused and not _FOR_NOW.search(str(error)))


def query_fault(database: str, error: psycopg.Error) -> AuditError:
    label, state, diagnosis = database_label(database), error.sqlstate or "08", error.diag
    cause = diagnosis.message_primary or str(error).splitlines()[0]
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
    if state.startswith("22") and not diagnosis.statement_position:
        cause = f"{name_of_error(error)} in a row's value or a filter"  # Postgres' own words would quote the value
    remedy = _ROW_SECURITY if diagnosis.source_function == "check_enable_rls" else _REMEDIES.get(state)
    kind = BadValueError if state.startswith(("22", "23")) else AuditError
    return kind(f"The {label} refused a query: {cause}. {remedy or diagnosis.message_hint or ''}".strip())


def name_of_error(error: psycopg.Error) -> str:
    return re.sub("(?<=.)(?=[A-Z])", " ", type(error).__name__).lower()


def was_raised_by_a_function(error: psycopg.Error) -> bool:
    """Then its message is the function's own, and may quote a row."""
    return error.diag.source_function == "exec_stmt_raise" or (error.sqlstate or "").startswith("P0")
