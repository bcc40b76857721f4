"""An audit's files under `output_dir`, on a disk or in an object store. docs/output.md describes them."""

from __future__ import annotations

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from .errors import AuditError
from .model import FORMAT_VERSION, Record, Run
from .private import open_private

START_FILE = "run.json"
RESULT_FILE = "result.json"
SUMMARY_FILE = "summary.json"
HTML_FILE = "report.html"
MARKDOWN_FILE = "summary.md"
REPAIRS_FOLDER = "repairs"

R = TypeVar("R", bound=Record)

_TIME_IN_ID = "%Y%m%dT%H%M%S.%fZ"
_RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{4}")


class _Start(Record):
    format_version: int = FORMAT_VERSION
    name: str
    owner: list[str] | None = None


def new_run(
    name: str, started_at: datetime | None = None, is_recheck: bool = False, as_of: datetime | None = None
) -> Run:
    started_at = (started_at or datetime.now(timezone.utc)).astimezone(timezone.utc)
    run_id = f"{started_at:{_TIME_IN_ID}}-{secrets.token_hex(2)}"
    return Run(name=name, id=run_id, started_at=started_at, is_recheck=is_recheck, as_of=as_of)


def start_of(run_id: str) -> datetime:
    return datetime.strptime(run_id.partition("-")[0], _TIME_IN_ID).replace(tzinfo=timezone.utc)


def safe_name(name: str) -> str:
    """A file name that cannot leave its folder, and that no other name shares."""
    if re.fullmatch(r"\w[\w.-]{0,79}", name, re.ASCII):
        return name
    readable = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("._-")[:60]
    return f"{readable or 'x'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Store:
    """The folder of one named audit. Paths are relative to it, so it can be moved or mounted elsewhere."""

    def __init__(self, filesystem: fsspec.AbstractFileSystem, output_dir: str, name: str) -> None:
        self._filesystem = filesystem
        self._local = isinstance(filesystem, LocalFileSystem)
        self._root = f"{output_dir.rstrip('/')}/{safe_name(name)}"

    @staticmethod
    def at(output_dir: str, name: str) -> Store:
        try:
            filesystem, path = fsspec.url_to_fs(output_dir)
        except (ImportError, ValueError) as error:
            raise AuditError(f"Cannot use output_dir: {error}. Install the fsspec package for that store.") from None
        except Exception as error:  # some stores connect at once, each with exceptions of its own
            raise AuditError(f"Cannot reach output_dir: {error!r}. Check its URL and credentials.") from None
        if re.match(r"/?[^/:@]*:[^/@]*@", path):
            raise AuditError("output_dir holds a password, which its store takes for a name. Use the store's settings.")
        return Store(filesystem, path, name)

    def location(self, path: str = "") -> str:
        full = self._full(path)
        return full if self._local else str(self._filesystem.unstrip_protocol(full))

    def read(self, path: str) -> bytes:
        with self._errors_explained("read", path):
            return bytes(self._filesystem.cat_file(self._full(path)))

    def load(self, kind: type[R], path: str) -> R | None:
        """A versioned file, or None if it does not exist."""
        with self._errors_explained("read", path):
            try:
                content = self._filesystem.cat_file(self._full(path))
            except FileNotFoundError:
                return None
        return self.parse(kind, path, content)

    def load_part(self, kind: type[R], path: str) -> R:
        """A file that a versioned one refers to."""
        with self._damage_explained(path):
            return kind.model_validate_json(self.read(path))

    def parse(self, kind: type[R], path: str, content: bytes) -> R:
        with self._damage_explained(path):
            stored = json.loads(content)
            if stored["format_version"] > FORMAT_VERSION:
                raise AuditError(f"{self.location(path)} was written by a later version. Upgrade the provider.")
            return kind.model_validate(stored)

    def download(self, path: str, file: Path) -> bool:
        """False if it does not exist."""
        with self._errors_explained("read", path):
            try:
                self._filesystem.get_file(self._full(path), str(file))
            except FileNotFoundError:
                return False
        return True

    def start(self, run: Run) -> None:
        """Marks the run's folder as ours. It also settles the digest key, before tasks could each make their own."""
        _ = self.digest_key
        self.write(f"{run.id}/{START_FILE}", _Start(name=run.name, owner=run.owner).model_dump_json())

    def owner_of(self, run_id: str) -> list[str] | None:
        start = self.load(_Start, f"{run_id}/{START_FILE}") if _RUN_ID.fullmatch(run_id) else None
        return start.owner if start else None

    def check_started(self, run: Run) -> None:
        with self._errors_explained("read", run.id):
            started = self._filesystem.exists(self._full(f"{run.id}/{START_FILE}"))
        if not started:
            raise AuditError(
                f"{self.location(run.id)}, where this run began, is not visible from here. "
                "Set output_dir to an object store or a volume that all workers share. "
                "If the run has been pruned, start a new one."
            )

    def run_ids(self) -> list[str]:
        return list(filter(_RUN_ID.fullmatch, self.names_in("")))

    def repair_ids(self) -> list[str]:
        return list(filter(_RUN_ID.fullmatch, self.names_in(REPAIRS_FOLDER)))

    def unfinished_in(self, folder: str) -> list[str]:
        """The files named after a run that a killed writer has left, or that are being written."""
        return [name for name in self.names_in(folder) if _RUN_ID.match(name) and name.endswith(".partial")]

    def files_in(self, folder: str) -> list[str]:
        with self._errors_explained("list", folder):
            return [f"{folder}/{path.split(f'/{folder}/')[-1]}" for path in self._filesystem.find(self._full(folder))]

    def delete(self, paths: Iterable[str]) -> None:
        for path in sorted(paths):
            with self._errors_explained("delete", path), suppress(FileNotFoundError):  # another run may be pruning too
                self._filesystem.rm(self._full(path), recursive=True)

    def write(self, path: str, content: str) -> None:
        with self._writing(path) as destination:
            self._filesystem.pipe_file(destination, content.encode())

    def write_private(self, path: str, content: bytes) -> None:
        """On a local disk only its owner can read it, and it outlasts a power cut once this returns."""
        with self._writing(path) as destination:
            if not self._local:
                self._filesystem.pipe_file(destination, content)
                return
            Path(destination).parent.chmod(0o700)
            with open_private(Path(destination)) as file:
                file.write(content)
        with self._errors_explained("write", path):
            for folder in Path(self._full(path)).parents[: path.count("/") + 1]:
                _flush_to_disk(folder)

    def upload(self, file: Path, path: str) -> None:
        with self._writing(path) as destination:
            self._filesystem.put_file(str(file), destination)

    def names_in(self, folder: str) -> list[str]:
        with self._errors_explained("list", folder):
            try:
                self._filesystem.invalidate_cache()
                return sorted(Path(path).name for path in self._filesystem.ls(self._full(folder), detail=False))
            except FileNotFoundError:
                return []

    @cached_property
    def digest_key(self) -> str:
        """The secret behind row digests. It lies outside the runs, so a run can be shared without it.

        Object stores cannot create a file exclusively. Two first runs each write a key, and later ones take the older.
        """
        if existing := [name for name in self.names_in("keys") if name.endswith(".key")]:
            return self.read(f"keys/{existing[0]}").decode()
        key = secrets.token_hex(32)
        self.write(f"keys/{new_run('').id}.key", key)
        return key

    def _full(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/")

    @contextmanager
    def _writing(self, path: str) -> Iterator[str]:
        """A file appears whole or not at all. Object stores see to that themselves."""
        full = self._full(path)
        with self._errors_explained("write", path):
            if self._local:
                Path(self._root).mkdir(mode=0o700, parents=True, exist_ok=True)
            self._filesystem.makedirs(full.rpartition("/")[0], exist_ok=True)
            if not self._local:
                yield full
                return
            partial = Path(f"{full}.{secrets.token_hex(4)}.partial")
            try:
                yield str(partial)
                _flush_to_disk(partial)
                partial.replace(full)
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def _damage_explained(self, path: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError):
            raise AuditError(f"{self.location(path)} is damaged. Restore it, or delete it.") from None

    @contextmanager
    def _errors_explained(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each object store's client has exceptions of its own
            cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
            raise AuditError(
                f"Cannot {action} {self.location(path)}: {cause}. "
                "Set output_dir to a place that every part of the audit can read and write."
            ) from None
