"""What differs between processors. A guest runs this machine's programs, so it has the same."""
import platform
from dataclasses import dataclass

from ..errors import LabError


@dataclass(frozen=True)
class Architecture:
    debian: str  #: its name in Debian's archive
    qemu: str
    board: str
    emulated_cpu: str
    kernel_options: tuple[str, ...]


KNOWN = {
    "x86_64": Architecture(
        "amd64", "qemu-system-x86_64", "q35,sata=off,smbus=off",
        # x86-64-v2, which some distributions are compiled for.
        "qemu64,+rdrand,+rdtscp,+ssse3,+sse4.1,+sse4.2,+popcnt",
        # An emulated timer fails the kernel's checks, which would then pick a far slower clock.
        ("console=ttyS0", "tsc=reliable", "no_timer_check", "noreplace-smp")),
    "aarch64": Architecture(
        "arm64", "qemu-system-aarch64", "virt,gic-version=max", "cortex-a72", ("console=ttyAMA0",)),
}


def here() -> Architecture:
    if platform.system() != "Linux" or platform.machine() not in KNOWN:
        raise LabError(f"the lab needs Linux on x86-64 or arm64, and this is {platform.system()} "
                       f"on {platform.machine()}.\n  Use the container (see docs/install.md), or "
                       "an RDMA device of this machine's own.")
    return KNOWN[platform.machine()]
