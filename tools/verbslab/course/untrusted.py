"""Files and text that a student, or a student's program, has made."""
import errno
import os
import stat
from pathlib import Path


class Unreadable(Exception):
    """The text says why, and names the file."""


def within(data: bytes, name: str, limit: int) -> bytes:
    if len(data) > limit:
        size = f"{limit >> 10} KiB" if limit % (1 << 20) else f"{limit >> 20} MiB"
        raise Unreadable(f"{name} is larger than {size}")
    return data


def read(file: Path, limit: int) -> bytes:
    """Only a plain file: a link could lead to someone else's, and a pipe could block for ever."""
    try:
        if stat.S_ISLNK(mode := file.lstat().st_mode):
            raise Unreadable(f"{file.name} is a symbolic link, not a plain file")
        if not stat.S_ISREG(mode):
            raise Unreadable(f"{file.name} is not a plain file")
        with open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            data = stream.read(limit + 1) or b""
    except OSError as error:
        raise Unreadable(f"there is no {file.name}" if error.errno == errno.ENOENT
                         else f"cannot read {file.name}: {error.strerror}") from error
    return within(data, file.name, limit)


def printable(line: str) -> str:
    """Without what could steer a terminal, or start another line."""
    return "".join(char if char.isprintable() else " " if char.isspace() else "?" for char in line)


def excerpt(text: str, count: int) -> list[str]:
    lines = [line for line in text.splitlines() if line.strip()]
    shown = [printable(line[:200]) for line in lines[:count]]
    return shown + ([f"... and {len(lines) - count} more lines"] if len(lines) > count else [])
