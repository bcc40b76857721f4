"""Loads Airflow once, and forks for each command. Loading takes several times as long as a small DAG's run."""

import asyncio
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from .binaries import ROOT

# Not the provider's own modules: each run imports those as a worker would, and logs their warnings.
_MODULES = (
    "airflow.__main__",
    "airflow.cli.commands.dag_command",
    "airflow.dag_processing.dagbag",
    "airflow.providers.postgres.hooks.postgres",
    "airflow.sdk.execution_time.task_runner",
    "alembic.runtime.environment",
    "psycopg",
)


class WarmAirflow:
    def __init__(self, environment: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=ROOT,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        """As `AirflowHome.run`, but Airflow has already read its settings, so the variables cannot change those."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None
        assert answers is not None
        with tempfile.NamedTemporaryFile("r", prefix="pgreconcile-log-") as log:
            try:
                print(json.dumps([arguments, variables, log.name]), file=requests, flush=True)
                if not (code := answers.readline()):
                    raise RuntimeError("Airflow did not load. The reason is on stderr.")
            except BaseException:
                self.close()  # or the command would run on after a test's timeout, and answer the next test
                raise
            return subprocess.CompletedProcess(arguments, int(code), log.read())

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            if self.is_alive:
                os.killpg(self._process.pid, signal.SIGKILL)


def _load() -> None:
    """Starts no thread and opens no database, since neither would survive a fork."""
    for name in _MODULES:
        importlib.import_module(name)

    async def receive() -> dict[str, str]:
        return {"type": "http.request"}

    async def ignore(_: Any) -> None:
        pass

    # The API that tasks call builds the routes of all its versions when the first request arrives.
    api = importlib.import_module("airflow.sdk.execution_time.supervisor").in_process_api_server()
    request = {"type": "http", "method": "GET", "path": "/nowhere", "headers": [], "query_string": b""}
    asyncio.run(api.app(request, receive, ignore))


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Airflow logs to stdout
    gc.disable()
    _load()
    gc.freeze()  # or each fork would copy all the memory when it first collects
    gc.enable()
    for line in sys.stdin:
        arguments, variables, log = json.loads(line)
        sys.stdout.flush()
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=answers, flush=True)
            continue
        answers.close()
        with Path(os.devnull).open() as nothing, Path(log).open("a") as output:
            for file, descriptor in ((nothing, 0), (output, 1), (output, 2)):
                os.dup2(file.fileno(), descriptor)
        os.environ.update(variables)
        sys.argv = ["airflow", *arguments]
        sys.exit(sys.modules["airflow.__main__"].main())


if __name__ == "__main__":
    main()
