"""Builds the Soft-iWARP module, which Debian leaves out, from Debian's kernel source.

The compiler is Debian's too: a kernel's headers ask for the options of the one that built it.
"""
import os
import shlex
from pathlib import Path

from .. import progress, system
from .archive import Archive

DRIVER = "drivers/infiniband/sw/siw"
#: Part of the kernel's name in the cache. Raise it with any change to the driver's source.
REVISION = 2
#: Of what the headers depend on, the packages that compiling a module takes.
TOOLCHAIN = r"linux-(headers|kbuild|compiler)|gcc|cpp|binutils|zlib|lib(?!\w*san\d)"


def _mend_race(driver: Path) -> None:
    """Keeps the transmit thread from using a program's addresses; see docs/iwarp.md.

    A source that has been rewritten there is left as it is.
    """
    file = driver / "siw_qp_tx.c"
    file.write_bytes(file.read_bytes().replace(
        b"if (c_tx->in_syscall)", b"if (c_tx->in_syscall && !(current->flags & PF_KTHREAD))"))


def _relocate_headers(root: Path, headers: Path) -> None:
    """Bends their absolute paths into `root`."""
    makefile = headers / "Makefile"
    makefile.write_text(makefile.read_text().replace("/usr/src/", f"{root}/usr/src/"))
    for link in [*root.glob("usr/src/*"), *root.glob("usr/src/*/*")]:
        if link.is_symlink() and (target := os.readlink(link)).startswith("/"):
            link.unlink()
            link.symlink_to(f"{root}{target}")


def _relocate_programs(root: Path) -> None:
    """Puts a script in place of each, which runs it with Debian's C library, not this machine's."""
    loader = next(root.glob("usr/lib/*-linux-gnu/ld-linux-*.so.?"))
    for folder in ("bin", "libexec", "lib/gcc", "lib/linux-kbuild-*"):
        for file in list(root.glob(f"usr/{folder}/**/*")):
            if file.is_symlink() or not file.is_file() or ".so" in file.name:
                continue
            with open(file, "rb") as program:
                if loader.name.encode() not in program.read(4096):
                    continue
            real = file.rename(f"{file}.real")
            words = [str(loader), "--library-path", str(loader.parent), "--argv0", str(file),
                     str(real)]
            file.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
            file.chmod(0o755)


def build(archive: Archive, root: Path, release: str, series: str) -> Path:
    """Works inside `root`, and returns the module's file there."""
    headers, source = root / f"usr/src/linux-headers-{release}", f"linux-source-{series}"
    archive.unpack([*archive.with_dependencies(headers.name, TOOLCHAIN), source], root,
                   "the kernel's source and its compiler, for siw")
    with progress.step("extracting siw from the kernel's source"):
        system.output(["tar", "-xf", headers.parent / f"{source}.tar.xz", "--occurrence",
                       f"{source}/{DRIVER}"], root)
    with progress.step("compiling siw"):
        driver = root / source / DRIVER
        _mend_race(driver)
        _relocate_headers(root, headers)
        _relocate_programs(root)
        system.output(["env", f"PATH={root}/usr/bin:{os.environ.get('PATH', os.defpath)}", "make",
                       f"-j{os.cpu_count() or 1}", "-C", headers, f"M={driver}",
                       "CONFIG_RDMA_SIW=m", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
        strip = next(root.glob("usr/bin/*-linux-gnu-strip"))
        system.output([strip, "--strip-debug", driver / "siw.ko"])
    return driver / "siw.ko"
