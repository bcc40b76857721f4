"""Tells the `${NAME}` that a DAG's author wrote from one that a template, a param or an XCom brings in.

Only the author's is expanded. That happens when the config is loaded, so Airflow neither renders nor stores its value.
"""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

from airflow.sdk import BaseOperator, ObjectStoragePath
from airflow.sdk.definitions._internal.mixins import ResolveMixin

from ..engine.config.environment import VARIABLE, escaped

_TEXTS = (str, os.PathLike, ObjectStoragePath)
_CONTAINERS = (Mapping, Sequence, Set)  # the XComs of a mapped task are a sequence, but no list


class Authorship:
    def __init__(self, task: BaseOperator, arguments: list[Any]) -> None:
        """`arguments` are the task's, not yet rendered."""
        defined = task.dag.task_dict.get(task.task_id) if task.get_dag() else None
        written = [getattr(group, "_expand_input", None) for group in task.iter_mapped_task_groups()]
        if expand_input := getattr(defined, "expand_input", None):  # then some arguments may be XComs already
            written += [expand_input, getattr(defined, "partial_kwargs", None)]
            written += [getattr(parent, "default_args", None) for parent in (task.dag, task.task_group)]
        else:
            written += arguments
        # By identity, since an XCom may repeat the author's words.
        self._written = {id(text): text for text in _texts(written)}
        self._mark = str(secrets.randbits(128))  # digits, which a filter such as `upper` leaves alone

    def marked(self, value: Any) -> Any:
        """Before rendering."""
        return _changed(value, lambda text: self._with_marks(str(text)) if id(text) in self._written else str(text))

    def settled(self, value: Any) -> Any:
        """After it: the author's variables are as they were written, and all others are escaped."""
        return _changed(value, lambda text: str(text) if id(text) in self._written else self._without_marks(str(text)))

    def _with_marks(self, text: str) -> str:
        return VARIABLE.sub(lambda match: match[0].replace("{", "{" + self._mark), text)

    def _without_marks(self, text: str) -> str:
        settled = VARIABLE.sub(lambda match: match[0] if match[2].startswith(self._mark) else escaped(match[0]), text)
        return settled.replace(self._mark, "")


def _texts(value: Any) -> Iterator[Any]:
    if isinstance(value, _TEXTS):
        yield value
    elif isinstance(value, ResolveMixin):  # `literal()`, and what `expand()` was given
        yield from _texts(getattr(value, "value", None))
    elif isinstance(value, _CONTAINERS):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _changed(value: Any, change: Callable[[Any], str]) -> Any:
    """What does not change stays the same object, which is how Airflow knows the XComs that it must not render."""
    if isinstance(value, _TEXTS):
        return value if (text := change(value)) == str(value) else text
    if not isinstance(value, _CONTAINERS):
        return value
    before = list(value.values() if isinstance(value, Mapping) else value)
    after = [_changed(item, change) for item in before]
    if all(new is old for new, old in zip(after, before, strict=True)):
        return value
    return dict(zip(value, after, strict=True)) if isinstance(value, Mapping) else after
