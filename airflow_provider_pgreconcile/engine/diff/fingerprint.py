"""SQL for a keyed 64-bit hash of some columns of a row.

Different rows must share a fingerprint only by chance, never under every key. Postgres' hash functions serve equality
instead: several fold or drop part of their input. So each rule below is one that sees every bit of the value, and says
why. tests/engine/rows/test_fingerprint.py holds each against the known collisions.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from ..model import Side
from ..postgres.forms import Carrier
from .comparison import Field

# {x} is the value. {seed}, {a} and {b} are random constants of this column alone. Every rule keeps NULL as NULL.
_TERMS = {
    # The 32 bits go unchanged into the seeded state of Jenkins' lookup3, which all these functions share.
    Carrier.INT4: "hashint4extended({x}, {seed})",
    # hashint8extended folds the halves together. A seed enters the state whole, so the value is passed as the seed.
    Carrier.INT8: "hashint4extended(1, {x} # {seed})",
    # Hashes all eight bytes. Only the two zeros share a hash, and the NaNs, and those are equal. Zero returns the seed,
    # which is as random as a hash as long as no seed is another column's result.
    Carrier.FLOAT8: "hashfloat8extended({x}, {seed})",
    # Each of the two values has its own constant.
    Carrier.BOOL: "CASE WHEN {x} THEN {a} WHEN NOT {x} THEN {b} END",
    # Hashes all 16 bytes.
    Carrier.UUID: "uuid_hash_extended({x}, {seed})",
    # Every finite date is another int4, counted in days. Each infinity has its own constant.
    Carrier.DATE: "CASE WHEN isfinite({x}) THEN hashint4extended({x} - date '2000-01-01', {seed}) "
    "WHEN {x} = 'infinity' THEN {a} WHEN {x} = '-infinity' THEN {b} END",
    # A timestamp's own hash folds like a bigint's. Its binary form is all 64 bits, and far cheaper than its text.
    Carrier.TIMESTAMP: """hashtextextended(encode(timestamp_send({x}), 'hex') COLLATE "C", {seed})""",
    Carrier.TIMESTAMPTZ: """hashtextextended(encode(timestamptz_send({x}), 'hex') COLLATE "C", {seed})""",
    # SQL reaches bytea's hash, which reads every byte and the length, only through an array. With exactly one element
    # the array's hash is that hash plus a constant. A NULL element would ignore the seed, hence the CASE.
    Carrier.BYTEA: "CASE WHEN {x} IS NOT NULL THEN hash_array_extended(ARRAY[{x}], {seed}) END",
    # Under "C" it reads every byte and the length, whatever the column's collation would call equal.
    Carrier.TEXT: """hashtextextended(({x}) COLLATE "C", {seed})""",
}
# An array's hash is the sum of its elements' hashes times powers of 31, and ignores its shape. Up to 12 elements the
# powers stay below 2^64, so no two sets of positions have the same sum, and moving a value changes the result. In
# longer arrays they wrap around, and some arrangements collide under every seed. NULL elements ignore the seed, so the
# result is seeded once more. The elements are of the types above whose own hash needs no help.
_SHORT_ARRAY = (
    "CASE WHEN cardinality({x}) <= 12 AND array_ndims({x}) = 1 AND array_lower({x}, 1) = 1 "
    "THEN hashint4extended(3, hash_array_extended({x}, {a}) # {b}) ELSE {otherwise} END"
)


@dataclass(frozen=True)
class Hasher:
    secret: bytes
    sha256: bool = False
    transcode: bool = False  # the servers store text in different encodings

    def for_purpose(self, purpose: str) -> Hasher:
        """A hasher whose results are unrelated to this one's."""
        return Hasher(self._derive(purpose), self.sha256, self.transcode)

    def of_row(self, fields: Sequence[Field], side: Side) -> str:
        """Equal rows may differ in this hash, which costs only a fetch."""
        if self.sha256:
            return self._sha256([field.forms[side].shortcut or field.forms[side].text for field in fields])
        # Without the outer hash, a value swapped between two rows could leave the sum of their hashes unchanged.
        return f"hashint4extended(2, {self._terms(fields, side, shortcuts=True)})"

    def of_key(self, fields: Sequence[Field], side: Side) -> str:
        """Equal keys have the same hash on both sides."""
        if self.sha256:
            return self._sha256([field.forms[side].text for field in fields])
        return f"({self._terms(fields, side, shortcuts=False)})"

    def _terms(self, fields: Sequence[Field], side: Side, shortcuts: bool) -> str:
        """Columns have unrelated seeds, so under XOR no change in one can cancel a change in another."""
        return " # ".join(self._term(field, side, shortcuts) for field in fields)

    def _term(self, field: Field, side: Side, shortcuts: bool) -> str:
        form = field.forms[side]
        value, carrier = (shortcuts and form.shortcut) or form.value, form.carrier
        if carrier is Carrier.TEXT and self.transcode:
            value, carrier = f"convert_to({value}, 'UTF8')", Carrier.BYTEA
        random = self._derive(f"column {field.name}")
        seed, a, b, null = (int.from_bytes(random[start : start + 8], "big") >> 1 for start in range(0, 32, 8))
        term = _TERMS[carrier].format(x=value, seed=seed, a=a, b=b)
        if shortcuts and form.array and not self.transcode:
            term = _SHORT_ARRAY.format(x=form.array, a=a, b=b, otherwise=term)
        return f"coalesce({term}, {null})"

    def _sha256(self, texts: list[str]) -> str:
        # An array's text quotes and separates its elements, so it can be read in only one way. 64 bits are enough:
        # whoever tampers with a row cannot know the secret that a later run will draw.
        elements = ", ".join(f'({text}) COLLATE "C"' for text in texts)
        digest = f"sha256(convert_to(ARRAY['{self.secret.hex()}', {elements}]::text, 'UTF8'))"
        return f"('x' || encode(substr({digest}, 1, 8), 'hex'))::bit(64)::int8"

    def _derive(self, label: str) -> bytes:
        return hashlib.blake2b(label.encode(), key=self.secret, digest_size=32).digest()
