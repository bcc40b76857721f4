import subprocess
import sys
from pathlib import Path

from dev.binaries import ROOT


def test_a_built_wheel_runs_outside_the_checkout(inspections, inspections_entry, tmp_path):
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "build", "--quiet", "--wheel", "--python", sys.executable, "-o", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run(
        [uv, "pip", "install", "-q", "--no-deps", "--python", sys.executable, "--target", tmp_path / "site", wheel],
        check=True,
    )

    script = "import sys, airflow_provider_pgreconcile.cli as cli; print(cli.__file__); sys.exit(cli.main())"
    command = [sys.executable, "-c", script, "run", "--config", inspections.config_file(inspections_entry)]
    done = subprocess.run(
        [*command, "--html-output", "r.html"], cwd=tmp_path, env={"PYTHONPATH": "site"}, capture_output=True, text=True
    )
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert done.returncode == 1
    assert "Moderate" in (tmp_path / "r.html").read_text()
