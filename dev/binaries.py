"""Finds the programs that tests need on this machine, or else installs them into a cache, without needing root."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
AS_ROOT = os.geteuid() == 0
# Postgres refuses to run as root, and the user that it then runs as may not be able to read the checkout.
CACHE = Path("/var/cache/pgreconcile-dev") if AS_ROOT else ROOT / ".work"
OLDEST, NEWEST = 13, 18


class NoProgramError(Exception):
    pass


def postgres_bin(version: int | None = None) -> Path:
    """The folder that holds `initdb`, of this major version or else of any supported one."""
    with _cache_to_oneself():
        return _find(version) or _install(version)


def chromium() -> tuple[Path, dict[str, str]]:
    """The program, and the environment that it needs."""
    if found := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome"):
        return Path(found), dict(os.environ)
    program, folder = from_debian("usr/lib/chromium/chromium", "chromium", "fonts-dejavu-core"), CACHE / "chromium"
    fonts = f"<dir>{folder}/usr/share/fonts</dir><dir>/usr/share/fonts</dir><cachedir>{folder}/cache</cachedir>"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "fonts.conf").write_text(f"<fontconfig>{fonts}</fontconfig>")
    return program, os.environ | environment(program.parent) | {"FONTCONFIG_FILE": str(folder / "fonts.conf")}


def from_debian(program: str, *packages: str) -> Path:
    """The system's own, or else one that is unpacked into the cache. Run it with `environment`."""
    if Path("/", program).exists():
        return Path("/", program)
    if not shutil.which("apt-get"):
        raise NoProgramError(f"{packages[0]} is needed. Install it.")
    folder = CACHE / packages[0]
    with _cache_to_oneself():
        if not (folder / "unpacked").exists():
            _unpack_debian_packages(folder, *packages)
            (folder / "unpacked").touch()
    return folder / program


def from_conda(package: str, program: str) -> Path:
    """For the slower suites, which need micromamba or conda."""
    with _cache_to_oneself():
        if not ((CACHE / package / "bin" / program).exists() or _create_conda_environment(package, package)):
            raise NoProgramError(f"{package} is needed. Install micromamba, which will fetch it.")
    return CACHE / package / "bin" / program


@contextmanager
def _cache_to_oneself() -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
        yield


def _create_conda_environment(name: str, package: str) -> bool:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda:
        print(f"Installing {package} from conda-forge into {CACHE}", file=sys.stderr)
        command = [conda, "create", "-qy", "--override-channels", "-c", "conda-forge", "-p", str(CACHE / name), package]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return bool(conda)


def _install(version: int | None) -> Path:
    wanted = version or NEWEST
    if not _create_conda_environment(f"pg{wanted}", f"postgresql={wanted}") and not version and shutil.which("apt-get"):
        _unpack_debian_packages(CACHE / "debian", "postgresql")
    if found := _find(version):
        return found
    raise NoProgramError(f"Postgres {version or f'{OLDEST} or later'} is needed. Install it, or install micromamba.")


def environment(bin_folder: Path) -> dict[str, str]:
    """Packages that were only unpacked need to be told where their libraries are."""
    unpacked = [folder for folder in bin_folder.parents if folder.parent == CACHE and (folder / "apt").exists()]
    patterns = ("lib/*-linux-gnu", "usr/lib/*-linux-gnu", "usr/lib/*-linux-gnu/pulseaudio")
    libraries = [path for folder in unpacked for pattern in patterns for path in folder.glob(pattern)]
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


def _unpack_debian_packages(destination: Path, *packages: str) -> None:
    print(f"Unpacking the system's packages for {packages[0]} into {destination}", file=sys.stderr)
    state = destination / "apt"
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    options = {"Dir::State::Lists": state / "lists", "Dir::Cache": state, "Debug::NoLocking": 1}
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
    for package in state.glob("archives/*.deb"):
        subprocess.run(["dpkg", "-x", package, destination], check=True)
