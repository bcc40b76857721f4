"""An audit's files under `output_dir`, on a disk or in an object store. docs/output.md describes them."""

from __future__ import annotations

import hashlib
import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import fsspec
from fsspec.core import strip_protocol
from fsspec.implementations.local import LocalFileSystem

from .errors import AuditError, DamagedFileError
from .model import FORMAT_VERSION, Record, Run
from .private import open_private
from .urls import may_hold_password, without_logins

START_FILE = "run.json"
RESULT_FILE = "result.json"
SUMMARY_FILE = "summary.json"
HTML_FILE = "report.html"
MARKDOWN_FILE = "summary.md"
STATE_FILE = "state.json"
HISTORY_FOLDER = "history"
REPAIRS_FOLDER = "repairs"
DISMISSALS_FOLDER = "dismissals"

R = TypeVar("R", bound=Record)

_TIME_IN_ID = "%Y%m%dT%H%M%S.%fZ"
_RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{4}")
_STRAY_PASSWORD = (
    "output_dir holds a password, or what looks like one, where its store would take it for a name. Put it in the "
    "store's settings or an Airflow connection. FTP and the like also take ftp://user:password@host/path, with "
    "punctuation in the password written as %2F for /, %3A for : and so on."
)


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


def _replace(path: Path, write: Callable[[str], object]) -> None:
    unfinished = Path(f"{path}.{secrets.token_hex(4)}.partial")
    try:
        write(str(unfinished))
        _flush_to_disk(unfinished)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _cause(error: Exception, has_password: bool) -> str:
    """A store's own words may quote its URL, or a part of it."""
    if has_password:
        return type(error).__name__
    return getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"


class Store:
    """The folder of one named audit. Paths are relative to it, so it can be moved or mounted elsewhere."""

    def __init__(
        self, filesystem: fsspec.AbstractFileSystem, output_dir: str, name: str, has_password: bool = False
    ) -> None:
        self._filesystem = filesystem
        self._local = isinstance(filesystem, LocalFileSystem)
        self._root = f"{output_dir.rstrip('/')}/{safe_name(name)}"
        self._bucket = self._root.partition("/")[0]  # empty in a store whose paths start at a root folder
        self._has_password = has_password

    @staticmethod
    def at(output_dir: str, name: str) -> Store:
        if may_hold_password(without_logins(output_dir)):
            raise AuditError(_STRAY_PASSWORD)
        has_password = may_hold_password(output_dir)
        try:
            # Before the store is opened, since some make their folders at once.
            for link in filter(may_hold_password, output_dir.split("::")):
                if may_hold_password(strip_protocol(link)):
                    raise AuditError(_STRAY_PASSWORD)
            filesystem, path = fsspec.url_to_fs(output_dir)
        except AuditError:
            raise
        except Exception as error:  # some stores connect at once, each with exceptions of its own
            if isinstance(error, ImportError) or str(error).startswith("Protocol not known"):
                remedy = "Check its scheme, and install the fsspec package for that store."
                raise AuditError(f"Cannot use output_dir: {error}. {remedy}") from None
            cause = _cause(error, has_password)
            raise AuditError(f"Cannot reach output_dir: {cause}. Check its URL and credentials.") from None
        return Store(filesystem, path, name, has_password)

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
        self.write_bytes(path, content.encode())

    def write_bytes(self, path: str, content: bytes) -> None:
        self._put(path, lambda destination: self._filesystem.pipe_file(destination, content))

    def write_private(self, path: str, content: bytes) -> None:
        """On a local disk only its owner can read it, and it outlasts a power cut once this returns."""
        if not self._local:
            self.write_bytes(path, content)
            return

        def write(destination: str) -> None:
            Path(destination).parent.chmod(0o700)
            with open_private(Path(destination)) as file:
                file.write(content)

        self._put(path, write)
        with self._errors_explained("write", path):
            for folder in Path(self._full(path)).parents[: path.count("/") + 1]:
                _flush_to_disk(folder)

    def upload(self, file: Path, path: str) -> None:
        self._put(path, partial(self._filesystem.put_file, str(file)))

    def names_in(self, folder: str) -> list[str]:
        with self._errors_explained("list", folder):
            try:
                self._filesystem.invalidate_cache()
                return sorted(Path(path).name for path in self._filesystem.ls(self._full(folder), detail=False))
            except FileNotFoundError:
                if self._bucket:
                    self._sees_bucket()  # or a mistyped one would look like an audit that has not run yet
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

    def _put(self, path: str, write: Callable[[str], object]) -> None:
        """A file appears whole or not at all. Object stores see to that themselves."""
        full = self._full(path)
        make_folder = partial(self._filesystem.makedirs, full.rpartition("/")[0], exist_ok=True)
        with self._errors_explained("write", path):
            if self._local:
                Path(self._root).mkdir(mode=0o700, parents=True, exist_ok=True)
                make_folder()
                _replace(Path(full), write)
                return
            if self._bucket:
                # An object store needs no folder, and asking for one would create a bucket that is missing.
                try:
                    write(full)
                    return
                except Exception:
                    if not self._sees_bucket():
                        raise
            make_folder()
            write(full)

    def _sees_bucket(self) -> bool:
        """Raises if it is missing. Credentials that are limited to a prefix cannot tell."""
        try:
            self._filesystem.info(self._bucket)
        except FileNotFoundError:
            missing = f"The bucket or top folder '{self._bucket}' of output_dir does not exist."
            raise AuditError(f"{missing} Correct its name, or create it.") from None
        except Exception:
            return False
        return True

    @contextmanager
    def _damage_explained(self, path: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError):
            raise DamagedFileError(f"{self.location(path)} is damaged. Restore it, or delete it.") from None

    @contextmanager
    def _errors_explained(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except AuditError:
            raise
        except Exception as error:  # each object store's client has exceptions of its own
            raise AuditError(
                f"Cannot {action} {self.location(path)}: {_cause(error, self._has_password)}. "
                "Set output_dir to a place that every part of the audit can read and write."
            ) from None
