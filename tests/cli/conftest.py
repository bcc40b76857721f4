from types import SimpleNamespace

import pytest

from airflow_provider_pgreconcile.cli import main


@pytest.fixture
def pgreconcile(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return SimpleNamespace(code=code, out=printed.out, err=printed.err)

    return run
