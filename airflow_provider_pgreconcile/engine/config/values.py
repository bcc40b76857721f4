"""The kinds of value that a config holds, and how each is read from what users type."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from .. import normalizers, sqltext
from ..errors import did_you_mean
from ..names import TableReference

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"(\d{1,7}(?:\.\d+)?)\s*([dhms])\s*"
_TEXT = {"type": ["string", "number", "boolean"]}  # what an editor sees in `007` or `no`, which are read as text


def _duration(value: object) -> timedelta:
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value
    text = str(value).strip().lower()
    if text != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"'{value}' is not a duration. Write it like 5s, 30m, 72h or 7d, or 0.")
    return timedelta(seconds=sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text)))


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) or callable(value) else value


def _table_reference(typed: str) -> str:
    TableReference.parse(typed)
    return typed.strip()


def _normalizer(value: Any) -> Any:
    if not (isinstance(value, str) or callable(value)):
        raise ValueError("must be a normalizer's name or, in Python, a function.")
    value = value.strip() if isinstance(value, str) else value
    normalizers.find_step(value)
    return value


def _synonym_category(category: str) -> str:
    known = normalizers.guarded.synonym_categories()
    if category not in known:
        hint = did_you_mean(category, known, f"Use one of {', '.join(known)}.")
        raise ValueError(f"'{category}' is not a category of tlf-core.{hint}")
    return category


def _one_or_many(item: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [item, {"type": "array", "items": item}]})


Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Text = Annotated[str, WithJsonSchema(_TEXT)]
Flag = Annotated[bool, Word]
Duration = Annotated[timedelta, PlainValidator(_duration), WithJsonSchema({"type": ["string", "integer"]})]
Names = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_list), _one_or_many(_TEXT)]
Reference = Annotated[str, AfterValidator(_table_reference)]
References = Annotated[list[Reference], BeforeValidator(_as_list), _one_or_many(_TEXT)]
Condition = Annotated[Text, AfterValidator(sqltext.check_condition)]
SynonymCategory = Annotated[str, Word, AfterValidator(_synonym_category)]
Normalizers = Annotated[
    list[Annotated[Any, PlainValidator(_normalizer)]], BeforeValidator(_as_list), _one_or_many({"type": "string"})
]
