"""A Postgres server that lives in a temporary folder and listens on a free port of the loopback interface."""

from __future__ import annotations

import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from .binaries import AS_ROOT, environment, postgres_bin


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Cluster:
    def __init__(self, version: int | None = None, **settings: str) -> None:
        self.bin = postgres_bin(version)
        self.password = secrets.token_hex(8)
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"} | settings
        self.owner = pwd.getpwnam("nobody") if AS_ROOT else None
        self._primary: Cluster | None = None

    def standby(self, **settings: str) -> Cluster:
        """A server that follows this one, once it is entered."""
        standby = Cluster(**self._settings | settings)  # type: ignore[arg-type]
        standby.bin, standby.password, standby._primary = self.bin, self.password, self
        return standby

    def __enter__(self) -> Cluster:
        self.folder = Path(tempfile.mkdtemp(prefix="pgreconcile-cluster-"))
        self.port = free_port()
        (self.folder / "password").write_text(self.password)
        if self.owner:
            shutil.chown(self.folder, self.owner.pw_uid, self.owner.pw_gid)
        if self._primary:
            self.run("pg_basebackup", "-D", "data", "-R", "-N", "--checkpoint=fast", "-d", self._primary.url())
        else:
            options = ["-A", "scram-sha-256", "--pwfile=password", "-N", "-E", "UTF8", "--no-locale"]
            self.run("initdb", "-D", "data", "-U", "postgres", *options)
        with (self.folder / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in {"port": self.port, **self._settings}.items())
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if (self.folder / "data/postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def write(self, name: str, content: bytes) -> Path:
        """A file in the cluster's folder that only its owner can read."""
        (path := self.folder / name).write_bytes(content)
        path.chmod(0o600)
        if self.owner:
            shutil.chown(path, self.owner.pw_uid, self.owner.pw_gid)
        return path

    def start(self) -> None:
        self.run("pg_ctl", "-D", "data", "-l", "log", "-w", "start")

    def stop(self, mode: str = "fast") -> None:
        self.run("pg_ctl", "-D", "data", "-m", mode, "-w", "stop")

    @property
    def pid(self) -> int:
        return int((self.folder / "data/postmaster.pid").read_text().split()[0])

    def url(self, database: str = "postgres", port: int | None = None) -> str:
        return f"postgresql://postgres:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def execute(self, statements: str, database: str = "postgres") -> list[tuple[Any, ...]]:
        with psycopg.connect(self.url(database), autocommit=True, client_encoding="UTF8") as connection:
            cursor = connection.execute(statements.encode())
            return cursor.fetchall() if cursor.description is not None else []

    def create_database(self, name: str, options: str = "") -> None:
        # From Postgres 15 on, the default writes the whole template to the WAL, which is slower without fsync.
        strategy = "STRATEGY FILE_COPY" if int((self.folder / "data/PG_VERSION").read_text()) >= 15 else ""
        self.execute(f"CREATE DATABASE {sql.Identifier(name).as_string()} {options} {strategy}")

    def run(self, program: str, *arguments: str) -> None:
        """Runs one of Postgres' programs in the cluster's folder, as the cluster's owner."""
        user, group = (self.owner.pw_uid, self.owner.pw_gid) if self.owner else (None, None)
        command, env = [str(self.bin / program), *arguments], environment(self.bin)
        done = subprocess.run(command, cwd=self.folder, env=env, user=user, group=group, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")
