"""The kinds of value that a config holds, and how each is read from what users type."""

import re
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, TypeAdapter, WithJsonSchema

from .. import normalizers, sqltext
from ..errors import did_you_mean
from ..names import TableReference, find_name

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


def read_moment(value: object) -> datetime:
    """A time without a zone is in UTC."""
    text = str(value).strip()
    # Postgres prints a zone without its minutes. A bare number would be read as seconds since 1970.
    text = re.sub(r"(:\d\d(?:\.\d+)?) ?([+-]\d\d)$", r"\1\2:00", text) if re.match(r"\d{4}-", text) else ""
    try:
        moment = TypeAdapter(datetime).validate_python(text)
    except ValueError:
        raise ValueError(f"'{value}' is not a time. Write it like 2027-03-01 or 2027-03-01T18:00+05:45.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def _day(value: object) -> date:
    try:
        return read_moment(value).date()
    except ValueError:
        raise ValueError(f"'{value}' is not a date. Write it like 2027-06-30.") from None


def _key(value: object) -> list[str]:
    """As the reports print it."""
    parts = value if isinstance(value, list) else [value]
    if not parts or any(isinstance(part, dict | list) for part in parts):
        raise ValueError("must list the key's values in the order of its columns, as in [Sita, 7].")
    return [
        "NULL" if part in (None, "null") else str(part).lower() if isinstance(part, bool) else str(part)
        for part in parts
    ]


def _zone(name: str) -> str:
    known = available_timezones()
    if found := find_name(name, known):
        return found
    cities = {zone.rpartition("/")[2]: zone for zone in known}
    hint = did_you_mean(cities.get(name.strip().title(), name), known, "Name one such as Asia/Kathmandu, or UTC.")
    raise ValueError(f"'{name}' is not a time zone.{hint}")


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
# YAML 1.1, as PyYAML reads and writes it, takes on and off for true and false.
Switch = BeforeValidator(lambda value: {"true": "on", "false": "off"}.get(word := str(value).strip().lower(), word))
Text = Annotated[str, WithJsonSchema(_TEXT)]
Flag = Annotated[bool, Word]
Duration = Annotated[timedelta, PlainValidator(_duration), WithJsonSchema({"type": ["string", "integer"]})]
Moment = Annotated[datetime, PlainValidator(read_moment), WithJsonSchema({"type": "string"})]
Day = Annotated[date, PlainValidator(_day), WithJsonSchema({"type": "string"})]
Key = Annotated[list[str], PlainValidator(_key), _one_or_many({"type": [*_TEXT["type"], "null"]})]
Zone = Annotated[str, AfterValidator(_zone)]
Tolerance = Annotated[Decimal, Field(ge=0)]
Names = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_list), _one_or_many(_TEXT)]
Reference = Annotated[str, AfterValidator(_table_reference)]
References = Annotated[list[Reference], BeforeValidator(_as_list), _one_or_many(_TEXT)]
Condition = Annotated[Text, AfterValidator(sqltext.check_condition)]
SynonymCategory = Annotated[str, Word, AfterValidator(_synonym_category)]
Normalizers = Annotated[
    list[Annotated[Any, PlainValidator(_normalizer)]], BeforeValidator(_as_list), _one_or_many({"type": "string"})
]
