"""How grave a ground is under a policy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..config import Policy
from ..model import Failure, Reason, Severity, Verdict


def errors(failures: Iterable[Failure | None]) -> Iterator[Reason]:
    for message in dict.fromkeys(failure.message for failure in failures if failure):
        yield Reason(verdict=Verdict.ERROR, text=message)


def warning(policy: Policy, text: str) -> Reason:
    if policy.strict:
        return Reason(verdict=Verdict.FAIL, text=f"{text} (strict)")
    return Reason(verdict=Verdict.WARN, text=text)


def fault(policy: Policy, severity: Severity, text: str) -> Reason:
    if policy.fail_on == "never" or severity.rank < Severity(policy.fail_on).rank:
        return warning(policy, f"{text}, below fail_on")
    return Reason(verdict=Verdict.FAIL, text=text)


def accepted(count: int, noun: str) -> Reason:
    """The data does differ, so it is no pass. But not even `strict` makes it fail."""
    return Reason(verdict=Verdict.WARN, text=counted(count, f"accepted {noun}"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('h') else 's'}"
