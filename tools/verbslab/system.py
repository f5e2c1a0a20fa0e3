"""Runs this machine's own programs, and keeps what they make in the cache."""
import fcntl
import os
import shlex
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from . import paths, progress
from .errors import DiskFull, LabError

#: In each folder of the cache: the checksum of every file.
CONTENTS = "contents"
#: A disk with fewer bytes free counts as full.
FULL = 2 << 20


def which(program: str) -> str | None:
    """Looks in the sbin folders too, which an ordinary user's PATH leaves out."""
    return shutil.which(program, path=f"{os.environ.get('PATH', '')}:{paths.SYSTEM_PATH}")


def output(argv: Sequence[str | Path], cwd: Path | None = None, data: bytes = b"") -> bytes:
    """Returns a command's stdout, or raises LabError with the end of what it said."""
    words = [str(word) for word in argv]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    try:
        done = subprocess.run([which(words[0]) or words[0], *words[1:]], cwd=cwd, input=data,
                              capture_output=True, env={**environment, "LC_ALL": "C"},
                              timeout=1800)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LabError(f"cannot run {words[0]}: {error}\n  Try `verbslab doctor`.") from error
    if done.returncode != 0:
        said = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()[-12:]
        raise LabError("\n  ".join([f"`{shlex.join(words)}` failed:", *said]))
    return done.stdout


def require_room(folder: Path, size: int = FULL) -> None:
    """Call it before a large write, and after a failure that a full disk would explain."""
    free = shutil.disk_usage(folder).free
    if free < size:
        raise DiskFull(f"the disk that holds {folder} is full: {free >> 20} MiB are free, and "
                       f"this takes {size >> 20}.\n  Make room there. XDG_CACHE_HOME moves the "
                       "cache to another folder, and TMPDIR the temporary files.")


def _contents(folder: Path) -> bytes:
    lines = []
    for file in sorted(folder.rglob("*")):
        if file.is_file() and file != folder / CONTENTS:
            checksum = 0
            with open(file, "rb") as stream:
                while block := stream.read(1 << 20):
                    checksum = zlib.crc32(block, checksum)
            lines.append(f"{checksum:08x} {file.relative_to(folder)}\n")
    return "".join(lines).encode()


def is_whole(folder: Path) -> bool:
    """Whether a folder in the cache still holds what was put there."""
    try:
        return (folder / CONTENTS).read_bytes() == _contents(folder) != b""
    except OSError:
        return False


def _make(folder: Path, build: Callable[[Path, Path], None]) -> None:
    if folder.exists():
        progress.say(f"{folder} is damaged or from another version, so it is made again")
        shutil.rmtree(folder)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as scratch:
        made = Path(scratch, "made")
        made.mkdir()
        try:
            build(made, Path(scratch))
        except LabError:
            require_room(folder.parent)
            raise
        (made / CONTENTS).write_bytes(_contents(made))
        made.rename(folder)


def cached(name: str, build: Callable[[Path, Path], None]) -> Path:
    """Returns a folder in the cache, first calling build(folder, scratch) unless it is whole.

    The folder gets its name only once it is whole, so an interrupted build leaves
    nothing half-made, and a lock makes a second lab wait for the first one's build.
    """
    folder = paths.cache().absolute() / name
    if is_whole(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.parent / f"{name}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress.say(f"waiting for another lab to finish making {folder}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_whole(folder):
                _make(folder, build)
    except OSError as error:
        raise LabError(f"cannot write the cache in {folder.parent}: {error}\n"
                       "  Make room there, or set XDG_CACHE_HOME to another folder.") from error
    return folder
