"""Builds the Soft-iWARP module, which Debian leaves out, from Debian's kernel source."""
import os
import shutil
from pathlib import Path

from .. import progress, system
from ..errors import LabError
from . import archive as apt
from .kernel import Kernel

DRIVER = "drivers/infiniband/sw/siw"
#: Part of the module's name in the cache. Raise it with any change to the driver's source.
REVISION = 2


def _mend_race(driver: Path) -> None:
    """Keeps the transmit thread from using a program's addresses; see docs/iwarp.md.

    A source that has been rewritten there is left as it is.
    """
    file = driver / "siw_qp_tx.c"
    file.write_bytes(file.read_bytes().replace(
        b"if (c_tx->in_syscall)", b"if (c_tx->in_syscall && !(current->flags & PF_KTHREAD))"))


def _unpack_headers(kernel: Kernel, root: Path) -> Path:
    """Returns a folder to build modules in, with its absolute links bent into `root`."""
    headers = f"linux-headers-{kernel.release}"
    try:
        common = apt.dependency(headers, r"linux-headers-\S+-common")
        kbuild = apt.dependency(headers, r"linux-kbuild-\S+")
    except LabError as error:
        raise LabError(f"{error}\n  If Debian has replaced kernel {kernel.release}, delete "
                       f"{kernel.folder} to fetch the new one.") from error
    apt.unpack([headers, common, kbuild, f"linux-source-{kernel.series}"], root)
    folder = root / "usr/src" / headers
    makefile = folder / "Makefile"
    makefile.write_text(makefile.read_text().replace("/usr/src/", f"{root}/usr/src/"))
    for link in [*root.glob("usr/src/*"), *root.glob("usr/src/*/*")]:
        if link.is_symlink() and (target := os.readlink(link)).startswith("/"):
            link.unlink()
            link.symlink_to(f"{root}{target}")
    return folder


def module(kernel: Kernel) -> Path:
    def build(folder: Path, scratch: Path) -> None:
        headers = _unpack_headers(kernel, scratch / "root")
        source = f"linux-source-{kernel.series}"
        with progress.step("extracting siw from the kernel's source"):
            system.output(["tar", "-xf", headers.parent / f"{source}.tar.xz", "--occurrence",
                           f"{source}/{DRIVER}"], scratch)
        with progress.step("compiling siw"):
            driver = scratch / source / DRIVER
            _mend_race(driver)
            system.output(["make", f"-j{os.cpu_count() or 1}", "-C", headers, f"M={driver}",
                           "CONFIG_RDMA_SIW=m", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
            system.output(["strip", "--strip-debug", driver / "siw.ko"])
        shutil.copy(driver / "siw.ko", folder)

    return system.cached(f"siw-{kernel.release}-r{REVISION}", build) / "siw.ko"
