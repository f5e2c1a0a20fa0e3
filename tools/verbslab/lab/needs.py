"""What the lab needs from this machine. packages.sh has the list."""
from pathlib import Path

from .. import system
from ..errors import LabError


def _ask(*words: str) -> list[str]:
    return system.output(["sh", Path(__file__).with_name("packages.sh"), *words]).decode().split()


def _command(packages: list[str]) -> str:
    if installer := _ask("installer"):
        return " ".join(["sudo", *installer, *packages])
    return f"# install what Debian calls {' '.join(packages)}"


def install_command(packages: list[str]) -> str:
    """Takes Debian's names, and gives this distribution's command."""
    return _command(list(dict.fromkeys(_ask("named", *packages))))


def remedy(*groups: str) -> str | None:
    """The command that installs what those groups lack, if they lack anything."""
    missing = _ask("missing", *groups)
    return _command(missing) if missing else None


def require(group: str) -> None:
    if _ask("missing", group):
        raise LabError(f"the lab needs packages that are missing:\n  {remedy('guests', 'cache')}")
