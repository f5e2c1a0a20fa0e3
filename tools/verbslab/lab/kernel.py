"""Debian's kernel, and the modules that a guest needs, kept in the cache."""
import lzma
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

from .. import progress, system
from . import archive as apt

#: Each series' metapackage, which names the current build.
SERIES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
BASE = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "virtio_net", "rdma_ucm", "sch_netem"]
#: What each device needs on top of that. siw.py builds siw itself.
DEVICES = {"rxe": ["crc32_generic", "rdma_rxe"], "siw": ["crc32c_generic", "libcrc32c"]}


@dataclass(frozen=True)
class Kernel:
    series: str
    folder: Path

    @property
    def release(self) -> str:
        return (self.folder / "release").read_text()

    @property
    def vmlinux(self) -> Path:
        return self.folder / "vmlinux"

    def modules(self, device: str) -> list[Path]:
        """In the order in which they load."""
        return [self.folder / name for name in (self.folder / device).read_text().split()]


def _decompress(vmlinuz: bytes) -> bytes:
    """The ELF kernel inside a bzImage. An emulated CPU would take seconds over this."""
    setup_sectors = vmlinuz[0x1F1]
    offset, length = struct.unpack_from("<II", vmlinuz, 0x248)
    start = (setup_sectors + 1) * 512 + offset
    payload = vmlinuz[start:start + length - 4]  # the last word is the unpacked size
    if payload.startswith(b"\xfd7zXZ"):
        return lzma.decompress(payload)
    return system.output(["zstd", "-dc"], data=payload)


def _copy_modules(root: Path, release: str, names: list[str], folder: Path) -> list[str]:
    lines = system.output(["modprobe", "-d", root, "-S", release, "-C", "/dev/null",
                           "--show-depends", "-a", *names]).decode().splitlines()
    files = [Path(line.removeprefix("insmod ").strip()) for line in lines
             if line.startswith("insmod ")]
    copied = []
    for file in dict.fromkeys(files):
        if file.stem.startswith("crc32c-intel"):
            continue  # refuses to load on a CPU without SSE 4.2, and the generic one is there
        name, data = file.name.removesuffix(".xz"), file.read_bytes()
        (folder / name).write_bytes(lzma.decompress(data) if file.suffix == ".xz" else data)
        copied.append(name)
    return copied


def fetch(series: str) -> Kernel:
    def build(folder: Path, scratch: Path) -> None:
        package = apt.dependency(SERIES[series], r"linux-image-\d\S+")
        release = package.removeprefix("linux-image-")
        root = scratch / "root"
        apt.unpack([package, "busybox-static"], root)
        with progress.step(f"preparing kernel {release}"):
            system.output(["depmod", "-b", root, release])
            for device, extra in DEVICES.items():
                names = _copy_modules(root, release, BASE + extra, folder)
                (folder / device).write_text("\n".join(names))
            vmlinuz = root / "boot" / f"vmlinuz-{release}"
            (folder / "vmlinux").write_bytes(_decompress(vmlinuz.read_bytes()))
            shutil.copy(next(root.glob("**/bin/busybox")), folder)
            (folder / "release").write_text(release)

    return Kernel(series, system.cached(f"kernel-{series}", build))
