"""Debian's kernel, and the modules that a guest needs, kept in the cache."""
import lzma
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

from .. import progress, system
from . import architecture, needs, siw
from .archive import Archive

#: The suites of Debian's that each series comes from.
SERIES = {"6.1": ["bookworm"], "6.12": ["trixie"], "newest": ["trixie-backports", "trixie"]}
#: Those that mean the same from year to year, and so can be measured on.
FIXED_SERIES = ["6.1", "6.12"]
BASE = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "virtio_net", "rdma_ucm", "sch_netem"]
#: What each device needs on top of that. siw.py builds siw itself.
DEVICES: dict[str, list[str]] = {"rxe": ["rdma_rxe"], "siw": []}
#: The devices' checksums. Newer kernels have them built in, and no module of the name.
CHECKSUMS = ["crc32_generic", "crc32c_generic", "libcrc32c"]


@dataclass(frozen=True)
class Kernel:
    folder: Path

    @property
    def release(self) -> str:
        return (self.folder / "release").read_text()

    @property
    def series(self) -> str:
        return ".".join(self.release.split(".")[:2])

    @property
    def vmlinux(self) -> Path:
        return self.folder / "vmlinux"

    @property
    def modules(self) -> list[Path]:
        """Their names start with a number, so they sort in the order in which they load."""
        return sorted(self.folder.glob("*.ko"))


def _decompress(vmlinuz: bytes) -> bytes:
    """The ELF kernel inside a bzImage. An emulated CPU would take seconds over this."""
    if vmlinuz[0x202:0x206] != b"HdrS":
        return vmlinuz  # arm64's is not compressed
    setup_sectors = vmlinuz[0x1F1]
    offset, length = struct.unpack_from("<II", vmlinuz, 0x248)
    start = (setup_sectors + 1) * 512 + offset
    payload = vmlinuz[start:start + length - 4]  # the last word is the unpacked size
    if payload.startswith(b"\xfd7zXZ"):
        return lzma.decompress(payload)
    return system.output(["zstd", "-dc"], data=payload)


def _module_files(root: Path, release: str, device: str) -> list[Path]:
    """Each after those that it depends on."""
    system.output(["depmod", "-b", root, release])
    listed = (root / "lib/modules" / release / "modules.dep").read_text()
    names = BASE + [name for name in CHECKSUMS if f"/{name}.ko" in listed] + DEVICES[device]
    lines = system.output(["modprobe", "-d", root, "-S", release, "-C", "/dev/null",
                           "--show-depends", "-a", *names]).decode().splitlines()
    # crc32c-intel refuses some CPUs, and the generic one is there.
    return list(dict.fromkeys(Path(line.removeprefix("insmod ").strip()) for line in lines
                              if line.startswith("insmod ") and "crc32c-intel" not in line))


def cache_name(series: str, device: str) -> str:
    revision = f"-r{siw.REVISION}" if device == "siw" else ""
    return f"kernel-{series}-{architecture.here().debian}-{device}{revision}"


def room(device: str) -> int:
    """The bytes that fetch() takes up while it works."""
    return (2 if device == "siw" else 1) << 30


def fetch(series: str, device: str) -> Kernel:
    """siw gets a kernel of its own, since Debian drops a build's headers when the next is out."""
    def build(folder: Path, scratch: Path) -> None:
        needs.require("cache")
        system.require_room(scratch.parent, room(device))
        archive, root = Archive(SERIES[series], scratch / "downloads"), scratch / "root"
        packages = archive.with_dependencies(f"linux-image-{architecture.here().debian}",
                                             r"linux-(image|base|binary|modules)-\d")
        release = packages[1].removeprefix("linux-image-")
        (folder / "release").write_text(release)
        archive.unpack([*packages, "busybox-static"], root, f"Linux {release}")
        with progress.step("preparing the kernel"):
            modules = _module_files(root, release, device)
            vmlinuz = next(root.rglob("vmlinuz*"))
            (folder / "vmlinux").write_bytes(_decompress(vmlinuz.read_bytes()))
            shutil.copy(root / "bin/busybox", folder)
        if device == "siw":
            modules.append(siw.build(archive, root, release, Kernel(folder).series))
        for number, file in enumerate(modules):
            data = file.read_bytes()
            (folder / f"{number:02}-{file.name.removesuffix('.xz')}").write_bytes(
                lzma.decompress(data) if file.suffix == ".xz" else data)

    return Kernel(system.cached(cache_name(series, device), build))
