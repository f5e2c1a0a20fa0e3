"""The initramfs that a guest boots: busybox, the modules, two scripts and the agent."""
import hashlib
import os
import shutil
from pathlib import Path

from .. import progress, system
from . import needs
from .kernel import Kernel

GUEST = Path(__file__).parent / "guest"


def initramfs(kernel: Kernel) -> Path:
    parts = [Path(__file__), *sorted(GUEST.iterdir()), kernel.folder / system.CONTENTS]
    version = hashlib.sha256(b"".join(file.read_bytes() for file in parts)).hexdigest()[:12]

    def build(folder: Path, scratch: Path) -> None:
        needs.require("cache")
        with progress.step("making the guests' boot image"):
            root = scratch / "root"
            own = root / ".lab"
            (own / "modules").mkdir(parents=True)
            for module in kernel.modules:
                shutil.copy(module, own / "modules")
            shutil.copy(kernel.folder / "busybox", own)
            shutil.copy(GUEST / "init.sh", root / "init")
            shutil.copy(GUEST / "setup.sh", own)
            system.output(["cc", "-O2", "-static", "-s", "-o", own / "agent", GUEST / "agent.c",
                           "-lutil"])
            files = sorted(root.rglob("*"))
            for file in files:
                file.chmod(0o755)
            names = b"\n".join(os.fsencode(file.relative_to(root)) for file in files)
            (folder / "initramfs").write_bytes(system.output(
                [own / "busybox", "cpio", "-o", "-H", "newc", "-R", "0:0"], root, names + b"\n"))

    return system.cached(f"image-{kernel.release}-{version}", build) / "initramfs"
