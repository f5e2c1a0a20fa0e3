"""Runs this machine's own programs, and keeps what they make in the cache."""
import fcntl
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from . import paths, progress
from .errors import LabError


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


def cached(name: str, build: Callable[[Path, Path], None]) -> Path:
    """Returns a folder in the cache, first calling build(folder, scratch) if it is not there.

    The folder gets its name only once it is whole, so an interrupted build leaves
    nothing half-made, and a lock makes a second lab wait for the first one's build.
    """
    folder = paths.cache() / name
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.parent / f"{name}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress.say(f"waiting for another lab to finish making {folder}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as scratch:
                    made = Path(scratch, "made")
                    made.mkdir()
                    build(made, Path(scratch))
                    made.rename(folder)
    except OSError as error:
        raise LabError(f"cannot write the cache in {folder.parent}: {error}\n"
                       "  Make room there, or set XDG_CACHE_HOME to another folder.") from error
    return folder
