"""What the lab needs from this machine, and the Debian package that provides each thing."""
import platform
from pathlib import Path

from .. import system
from ..errors import LabError
from . import qemu

PROGRAMS = {qemu.PROGRAM: "qemu-system-x86", "rdma": "iproute2", "depmod": "kmod", "zstd": "zstd",
            "cc": "gcc", "setpriv": "util-linux"}
FILES = {"/etc/libibverbs.d/rxe.driver": "ibverbs-providers", "/usr/include/pty.h": "libc6-dev"}


def missing_packages() -> list[str]:
    return ([package for program, package in PROGRAMS.items() if not system.which(program)]
            + [package for file, package in FILES.items() if not Path(file).exists()])


def install_command(packages: list[str]) -> str:
    return f"sudo apt-get install --no-install-recommends {' '.join(packages)}"


def platform_problem() -> str | None:
    machine = f"{platform.system()} on {platform.machine()}"
    if machine != "Linux on x86_64":
        return f"the guests run this machine's programs on an x86-64 Linux, and this is {machine}"
    return None


def require_lab() -> None:
    if problem := platform_problem():
        raise LabError(f"{problem}.\n  Use a Debian 12 (amd64) virtual machine, or give this one "
                       "a Soft-RoCE device: `verbslab doctor` shows how.")
    if packages := missing_packages():
        raise LabError(f"the lab needs packages that are missing. On Debian 12:\n"
                       f"  {install_command(packages)}")
