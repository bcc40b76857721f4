"""Carries one file, encrypted, inside a Parquet file.

It lies between the last row group and the footer, where readers of Parquet do not look:

    row groups | ciphertext | nonce, tag and the ciphertext's offset | footer
"""

from __future__ import annotations

import hmac
import os
import secrets
import struct
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers import Cipher, modes

_END_OF_PARQUET = struct.Struct("<I4s")  # the footer's length, and "PAR1"
_TRAILER = struct.Struct("<12s16sQ")
_SIZE = struct.Struct("<Q")
_PADDED_TO = 4096  # bytes, or the size of a file with one finding would tell its key's length
_CHUNK = 2**20


def seal(content: Path, cover: Path, secret: str) -> None:
    """Adds `content` to the Parquet file `cover`."""
    nonce = secrets.token_bytes(12)
    encryptor = _cipher(secret, nonce).encryptor()
    with content.open("rb") as clear, cover.open("r+b") as file:
        start = file.seek(_start_of_footer(file))
        footer = file.read()
        file.seek(start)
        while chunk := clear.read(_CHUNK):
            file.write(encryptor.update(chunk))
        size = clear.tell()
        file.write(encryptor.update(bytes(-size % _PADDED_TO) + _SIZE.pack(size)) + encryptor.finalize())
        file.write(_TRAILER.pack(nonce, encryptor.tag, start) + footer)


def unseal(cover: Path, content: Path, secret: str) -> bool:
    """Writes `content`. False if it was sealed with another secret, or has been altered."""
    from cryptography.exceptions import InvalidTag

    with cover.open("rb") as file, content.open("w+b") as clear:
        try:
            end = file.seek(_start_of_footer(file) - _TRAILER.size)
            nonce, tag, start = _TRAILER.unpack(file.read(_TRAILER.size))
            file.seek(min(start, end))
        except OSError:  # a damaged length leads outside the file
            return False
        decryptor = _cipher(secret, nonce).decryptor()
        while chunk := file.read(min(_CHUNK, end - file.tell())):
            clear.write(decryptor.update(chunk))
        try:
            decryptor.finalize_with_tag(tag)
        except InvalidTag:
            return False
        clear.seek(-_SIZE.size, os.SEEK_END)
        clear.truncate(*_SIZE.unpack(clear.read()))
    return True


def _start_of_footer(file: BinaryIO) -> int:
    end = file.seek(-_END_OF_PARQUET.size, os.SEEK_END)
    length, _ = _END_OF_PARQUET.unpack(file.read())
    return end - int(length)


def _cipher(secret: str, nonce: bytes) -> Cipher[modes.GCM]:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes  # only a masked key needs it

    return Cipher(algorithms.AES(hmac.digest(bytes.fromhex(secret), b"sealed findings", "sha256")), modes.GCM(nonce))
