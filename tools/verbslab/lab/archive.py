"""Unpacks Debian packages into a folder. It installs nothing and needs no root."""
import re
from pathlib import Path

from .. import paths, progress, system
from ..errors import LabError


def _own_lists() -> list[str]:
    """Fetches package lists of our own, for when the system's are missing or out of date."""
    lists = paths.cache() / "apt-lists"
    (lists / "partial").mkdir(parents=True, exist_ok=True)
    options = ["-o", f"Dir::State::Lists={lists}", "-o", "Dir::Cache::pkgcache=",
               "-o", "Dir::Cache::srcpkgcache="]
    system.output(["apt-get", *options, "update"])
    return options


def _ask(program: str, words: list[str], cwd: Path | None = None) -> str:
    if not system.which(program):
        raise LabError("the lab takes its kernel from Debian 12's packages, and there is no apt "
                       "here.\n  Run it in a Debian 12 container or virtual machine (amd64).")
    try:
        answer = system.output([program, *words], cwd)
        if answer:
            return answer.decode()
    except LabError:
        pass
    try:
        return system.output([program, *_own_lists(), *words], cwd).decode()
    except LabError as error:
        raise LabError(f"{error}\n  The lab needs the network once, and Debian 12's main and "
                       "security archives among apt's sources.") from error


def dependency(package: str, pattern: str) -> str:
    """The name of the package, matching `pattern`, that `package` depends on today."""
    found = re.search(rf"Depends: ({pattern})$", _ask("apt-cache", ["depends", package]), re.M)
    if not found:
        raise LabError(f"apt offers no usable {package}.\n"
                       "  The lab needs Debian 12's main and security archives among its sources.")
    return found[1]


def unpack(packages: list[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with progress.step(f"downloading {', '.join(packages)}"):
        _ask("apt-get", ["download", *packages], folder)
    with progress.step("unpacking"):
        for deb in sorted(folder.glob("*.deb")):
            system.output(["dpkg-deb", "-x", deb, folder])
            deb.unlink()
