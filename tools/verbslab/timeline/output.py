"""Writes a picture without putting any other file at risk."""
import os
from pathlib import Path

from ..errors import LabError, UsageError


def _is_picture(path: Path) -> bool:
    with open(path, "rb") as file:
        start = file.read(1000)
    return not start or start.lstrip().startswith((b"<svg", b"<?xml")) and b"<svg" in start


def check(path: Path) -> None:
    """Call it before the run, so that a typing error costs no boot."""
    try:
        folder = path.resolve().parent
        if path.exists() and not (path.is_file() and _is_picture(path)):
            raise UsageError(f"{path} exists and is not an SVG, so it is left alone.\n"
                             "  Name another file with -o.")
        writable = folder.is_dir() and os.access(folder, os.W_OK) and (
            not path.exists() or os.access(path, os.W_OK))
    except (OSError, RuntimeError):
        writable = False
    if not writable:
        raise UsageError(f"cannot write {path}.\n  Name a file in a folder of yours with -o.")


def write(path: Path, text: str) -> None:
    """The old file stays until the new one is whole."""
    partial = path.resolve().with_name(f".timeline-{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path.resolve())
    except OSError as error:
        raise LabError(f"cannot write {path}: {error.strerror}.\n"
                       "  Make room, or name another file.") from error
    finally:
        partial.unlink(missing_ok=True)
