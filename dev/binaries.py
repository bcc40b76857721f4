"""Finds Postgres' programs on this machine, or else installs them into a cache folder without needing root."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
AS_ROOT = os.geteuid() == 0
# Postgres refuses to run as root, and the user that it then runs as may not be able to read the checkout.
CACHE = Path("/var/cache/pgreconcile-dev") if AS_ROOT else ROOT / ".work"
OLDEST, NEWEST = 13, 18


class NoPostgresError(Exception):
    pass


def postgres_bin(version: int | None = None) -> Path:
    """The folder that holds `initdb`, of this major version or else of any supported one."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
        return _find(version) or _install(version)


def _install(version: int | None) -> Path:
    if conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        wanted = version or NEWEST
        print(f"Installing Postgres {wanted} from conda-forge into {CACHE}", file=sys.stderr)
        command = [conda, "create", "-qy", "--override-channels", "-c", "conda-forge", "-p", str(CACHE / f"pg{wanted}")]
        subprocess.run([*command, f"postgresql={wanted}"], check=True, stdout=subprocess.DEVNULL)
    elif version is None and shutil.which("apt-get"):
        _unpack_debian_packages(CACHE / "debian")
    if found := _find(version):
        return found
    raise NoPostgresError(f"Postgres {version or f'{OLDEST} or later'} is needed. Install it, or install micromamba.")


def environment(bin_folder: Path) -> dict[str, str]:
    """Packages that were only unpacked need to be told where their libraries are."""
    libraries = (CACHE / "debian").glob("usr/lib/*-linux-gnu") if CACHE / "debian" in bin_folder.parents else ()
    return {"PATH": os.defpath, "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))}


def _find(version: int | None) -> Path | None:
    on_path = shutil.which("initdb")
    candidates = [
        *([Path(on_path).resolve()] if on_path else []),
        *sorted(Path("/usr").glob("lib/postgresql/*/bin/initdb"), reverse=True),
        *sorted(Path("/usr").glob("pgsql-*/bin/initdb"), reverse=True),
        *sorted(CACHE.glob("pg*/bin/initdb"), reverse=True),
        *CACHE.glob("debian/usr/lib/postgresql/*/bin/initdb"),
    ]
    for initdb in candidates:
        printed = subprocess.check_output([initdb, "--version"], text=True, env=environment(initdb.parent))
        major = int(re.findall(r"\d+", printed)[0])
        if major == version or (version is None and major >= OLDEST):
            return initdb.parent
    return None


def _unpack_debian_packages(destination: Path) -> None:
    print(f"Unpacking the system's Postgres packages into {destination}", file=sys.stderr)
    state = destination / "apt"
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    options = {"Dir::State::Lists": state / "lists", "Dir::Cache": state, "Debug::NoLocking": 1}
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", "postgresql"], check=True)
    for package in state.glob("archives/*.deb"):
        subprocess.run(["dpkg", "-x", package, destination], check=True)
