"""A distributed Airflow on the loopback interface. Its processes share a database, a broker and a bucket."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import fsspec
import httpx
import psutil

from .airflow_home import AirflowHome
from .binaries import ROOT, from_conda
from .cluster import Cluster, free_port

T = TypeVar("T")

USERS = ("admin", "outsider")
PASSWORD = "throwaway"
WORKERS = ("worker-1", "worker-2")


def wait_until(condition: Callable[[], T | None], seconds: float = 240) -> T:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, httpx.TransportError):
            if found := condition():
                return found
        time.sleep(0.5)
    raise TimeoutError(f"{condition.__qualname__} did not come true within {seconds} s")


class Deployment:
    def __init__(self, folder: Path, variables: dict[str, str]) -> None:
        self.folder = folder
        self.url = f"http://127.0.0.1:{free_port()}"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._variables = variables
        self._resources = ExitStack()

    def __enter__(self) -> Deployment:
        with self._resources as resources:
            self.metadata = metadata = resources.enter_context(Cluster())
            redis_port = free_port()
            self._spawn(
                "redis", [from_conda("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", str(redis_port)]
            )
            store = self._start_object_store()
            self._environment = AirflowHome(
                self.folder / "setup", ROOT / "dags", self._settings(metadata, redis_port, store)
            ).environment
            self._start_airflow()
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def start_worker(self, name: str) -> None:
        self._airflow(name, "celery", "worker", "--celery-hostname", name, "--concurrency", "2", "--skip-serve-logs")

    def kill(self, name: str) -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.processes[name].pid)
            for one in (process, *process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    one.send_signal(signal.SIGKILL)
        self.processes[name].wait()

    def token(self, user: str) -> str:
        answer = httpx.post(f"{self.url}/auth/token", json={"username": user, "password": PASSWORD}, trust_env=False)
        return str(answer.json()["access_token"])

    def api(self, method: str, path: str, **body: Any) -> Any:
        answer = self._client.request(method, f"{self.url}/api/v2/{path}", json=body or None)
        assert answer.is_success, answer.text
        return answer.json()

    def _start_object_store(self) -> dict[str, Any]:
        ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
        options = [f"-{name}.port={port}" for name, port in ports.items()]
        options += [f"-{name}.port.grpc={free_port()}" for name in ports]
        weed = [str(from_conda("seaweedfs", "weed")), "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        keys = {"AWS_ACCESS_KEY_ID": "audit", "AWS_SECRET_ACCESS_KEY": PASSWORD}
        self._spawn("seaweedfs", [*weed, "-master.volumeSizeLimitMB=64", "-master.telemetry=false", *options], keys)
        endpoint = f"http://127.0.0.1:{ports['s3']}"
        wait_until(lambda: httpx.get(endpoint, trust_env=False))
        self.bucket = fsspec.filesystem(
            "s3", key="audit", secret=PASSWORD, endpoint_url=endpoint, use_listings_cache=False
        )
        self.bucket.mkdir("audits")
        extra = {"endpoint_url": endpoint, "region_name": "us-east-1"}
        return {"conn_type": "aws", "login": "audit", "password": PASSWORD, "extra": extra}

    def _settings(self, metadata: Cluster, redis_port: int, store: dict[str, Any]) -> dict[str, str]:
        passwords = self.folder / "passwords.json"
        passwords.write_text(json.dumps(dict.fromkeys(USERS, PASSWORD)))
        settings = {
            "database__sql_alchemy_conn": metadata.url().replace("postgresql:", "postgresql+psycopg:"),
            "core__executor": "CeleryExecutor",
            "core__execution_api_server_url": f"{self.url}/execution/",
            "core__auth_manager": "dev.auth_manager.AuthManager",
            "core__simple_auth_manager_users": ",".join(f"{user}:admin" for user in USERS),
            "core__simple_auth_manager_passwords_file": str(passwords),
            "core__fernet_key": "",
            "api__base_url": self.url,
            "api__secret_key": PASSWORD,
            "api_auth__jwt_secret": PASSWORD * 8,
            "celery__broker_url": f"redis://127.0.0.1:{redis_port}/0",
            "celery__result_backend": f"redis://127.0.0.1:{redis_port}/1",
            "celery__sync_parallelism": "1",
            "scheduler__task_instance_heartbeat_timeout": "30",
            "scheduler__task_instance_heartbeat_timeout_detection_interval": "3",
            "dag_processor__min_file_process_interval": "3600",
            "openlineage__transport": json.dumps(
                {"type": "file", "log_file_path": f"{self.folder}/lineage.jsonl", "append": True}
            ),
        }
        return {f"AIRFLOW__{name.upper()}": value for name, value in settings.items()} | {
            "AIRFLOW_CONN_STORE": json.dumps(store),
            "AIRFLOW_VAR_PGRECONCILE_OUTPUT_DIR": "s3://store@audits/runs",
            "AWS_EC2_METADATA_DISABLED": "true",
            "C_FORCE_ROOT": "1",
            "PYTHONPATH": str(ROOT),
            **self._variables,
        }

    def _start_airflow(self) -> None:
        self._airflow("api-server", "api-server", "--host", "127.0.0.1", "--port", self.url.rpartition(":")[2])
        self._airflow("dag-processor", "dag-processor")
        self._airflow("scheduler", "scheduler", "--skip-serve-logs")
        self._airflow("triggerer", "triggerer", "--skip-serve-logs")
        for name in WORKERS:
            self.start_worker(name)
        headers = {"Authorization": f"Bearer {wait_until(lambda: self.token('admin'))}"}
        self._client = self._resources.enter_context(httpx.Client(headers=headers, timeout=60, trust_env=False))

    def _airflow(self, name: str, *arguments: str) -> None:
        home = {"AIRFLOW_HOME": str(self.folder / name), "TMPDIR": str(self.folder / name)}
        self._spawn(name, [sys.executable, "-m", "airflow", *arguments], self._environment | home)

    def _spawn(self, name: str, command: list[Any], variables: dict[str, str] | None = None) -> None:
        (folder := self.folder / name).mkdir(exist_ok=True)
        environment = os.environ | (variables or {})
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        self._resources.callback(self.kill, name)
