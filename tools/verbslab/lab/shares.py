"""Decides which of this machine's folders the guests see."""
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import paths

SYSTEM = ["/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64"]
#: The guest's own, which no share may cover.
GUEST_OWN = ["/proc", "/sys", "/dev", "/lab", "/.lab"]


@dataclass(frozen=True)
class Share:
    source: Path
    target: Path
    writable: bool = False
    #: Only what does not change under a running lab may be cached in the guest.
    cached: bool = False

    @property
    def mount_options(self) -> str:
        return ("rw" if self.writable else "ro") + (",cache=loose" if self.cached else "")


def may_share(folder: Path) -> bool:
    """False for the home folder and those above it, and for the guest's own."""
    return not (Path.home().resolve().is_relative_to(folder)
                or any(folder.is_relative_to(own) for own in GUEST_OWN))


def plan(workdir: Path | None, extra: Sequence[Path], scratch: Path, own: bool) -> list[Share]:
    """The shares, each after any that it lies inside. `own` adds verbslab's folders."""
    shares = [Share(folder, folder, cached=True) for folder in map(Path, SYSTEM)
              if folder.is_dir() and not folder.is_symlink()]
    if workdir and str(workdir) not in SYSTEM:
        shares.append(Share(workdir, workdir, writable=True))
    for folder in sorted({f.resolve() for f in [*(paths.own_folders() if own else []), *extra]}):
        covered = any(folder.is_relative_to(share.target) for share in shares)
        if folder.is_dir() and may_share(folder) and not covered:
            shares.append(Share(folder, folder))
    shares.append(Share(scratch, Path("/lab"), writable=True))
    return sorted(shares, key=lambda share: share.target)
