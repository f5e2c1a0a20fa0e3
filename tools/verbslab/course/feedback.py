"""A text file for each student, with that student's mark and nothing else."""
import io
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import LabError, UsageError
from . import marks, untrusted
from .exports import Student

LARGEST = 1 << 20


def _sealed(body: bytes) -> bytes:
    """The last line tells an untouched file from one to which the teacher has added."""
    return body + b"\nverbslab feedback %08x\n" % zlib.crc32(body)


def _is_feedback(file: Path) -> bool:
    try:
        data = untrusted.read(file, LARGEST)
    except untrusted.Unreadable:
        return False
    return data in (b"", _sealed(data[:-len(_sealed(b""))]))


def files(folder: Path, students: Sequence[Student]) -> list[Path]:
    """The names differ even where case is ignored."""
    taken: dict[str, Path] = {}
    for student in students:
        words = " ".join(dict.fromkeys([student.name[:40], student.id[:40]]))
        stem = name = re.sub(r"[^\w-]+", "_", words).strip("_-")[:60] or "student"
        number = 1
        while name.casefold() in taken:
            name = f"{stem}-{(number := number + 1)}"
        taken[name.casefold()] = folder / f"{name}.txt"
    return list(taken.values())


def check(wanted: Sequence[Path]) -> None:
    """Before the marking, which may take long."""
    for file in wanted:
        place = file.parent if os.path.lexists(file.parent) else file.parent.parent
        if not (os.path.isdir(place) and os.access(place, os.W_OK)):
            raise UsageError(f"cannot write the feedback into {file.parent}.\n"
                             "  Name a folder of yours with --feedback DIR.")
        if os.path.lexists(file) and not _is_feedback(file):
            raise UsageError(f"{file} is not feedback as verbslab wrote it, and is left alone.\n"
                             "  Move it, or name another folder with --feedback DIR.")


def write(file: Path, mark: marks.Mark, exercise: str) -> None:
    """The lab's own errors stay out, as they may name the teacher's files."""
    check([file])
    mark = replace(mark, folder=mark.student, exercise=exercise)
    text = (f"{untrusted.printable(mark.student)}: not marked yet, because the lab failed. "
            "That says nothing about your program." if mark.unmarked
            else marks.as_text(mark, io.StringIO()))
    try:
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(_sealed(f"{text}\n".encode()))
    except OSError as error:
        raise LabError(f"cannot write {file}: {error.strerror}.\n"
                       "  Name another folder with --feedback DIR.") from error
