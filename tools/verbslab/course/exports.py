"""Who handed in what, in the export of a course system. docs/grading.md has the layouts."""
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import UsageError
from . import archives
from .archives import Entry, File, Folder
from .untrusted import Unreadable

MOST_MEMBERS = 200_000
_MOODLE = re.compile(r"(?P<folder>(?P<name>.+?)(_(?P<id>\d+))?)_assignsubmission_[a-z]+(_|$)")
_CANVAS = re.compile(r"(?P<folder>((?P<name>.*?)_)??((LATE|late)_)?(?P<id>[1-9]\d*|anon_[^\W_]+))"
                     r"_([1-9]\d*_.|(text|link)\.html$)")


@dataclass(frozen=True)
class Student:
    folder: str  #: what the export, or the command line, calls the submission
    name: str
    id: str
    work: Entry


def _by_system(entry: Entry) -> re.Match[str] | None:
    return _MOODLE.match(entry.name) or _CANVAS.match(entry.name)


def _student(entry: Entry) -> Student:
    if found := _by_system(entry):
        folder, name, number = found["folder"], found["name"] or found["id"], found["id"] or ""
    else:
        folder, name, number = entry.name, entry.name, ""
        if isinstance(entry, File):
            name = archives.SUFFIX.sub("", name) if archives.is_archive(entry) else Path(name).stem
    return Student(folder, name, number, entry)


def _composed(student: Student) -> Student:
    return replace(student, name=unicodedata.normalize("NFC", student.name))


def _together(parts: Sequence[Student]) -> Student:
    def entries() -> list[Entry]:
        return [entry for part in parts for entry in (
            part.work.entries() if isinstance(part.work, Folder) else [part.work])]

    return parts[0] if len(parts) == 1 else replace(parts[0], work=Folder("", entries))


def _names_in(entry: Entry) -> list[str]:
    try:
        return [inner.name for inner in entry.entries()] if isinstance(entry, Folder) else []
    except Unreadable:  # marking it will say so
        return []


def _could_be_work(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if isinstance(entry, Folder) or archives.is_archive(entry)
            or entry.name.lower().endswith(".c")]


def _wrapper(entries: Sequence[Entry], is_work: Callable[[str], bool]) -> Folder | None:
    """The only folder of an export, if it holds the class and not one student's work."""
    work = _could_be_work(entries)
    if len(work) != 1 or not isinstance(folder := work[0], Folder) or _by_system(folder):
        return None
    if not (names := _names_in(folder)):
        return None
    inside = _could_be_work(archives.visible(folder))
    if any(each.name.endswith("submissions") or _by_system(each) for each in [folder, *inside]):
        return folder
    own = any(name in (".git", "common", "core") or is_work(name) for name in names)
    return folder if len(inside) > 1 and not own else None


def _classroom_prefix(top: str, entries: Sequence[Entry]) -> str:
    """`gh classroom clone` writes ASSIGNMENT-submissions/ASSIGNMENT-USER/."""
    if top.endswith("-submissions"):
        return top.removesuffix("submissions")
    clones = [entry.name for entry in entries if ".git" in _names_in(entry)]
    shared = os.path.commonprefix(clones) if len(clones) > 1 else ""
    return shared[:shared.rfind("-") + 1]


def _open(export: Path) -> Folder:
    top = archives.on_disk(export)
    if isinstance(top, Folder):
        return top
    if not archives.is_archive(top):
        raise Unreadable(f"{top.name} is neither a folder nor a zip")
    if export.suffix.lower() == ".zip" and export.is_file():
        return archives.from_zip(export.stem, export, MOST_MEMBERS)
    return archives.unpack(top)


def students(export: Path, is_work: Callable[[str], bool], ours: Collection[Path]) -> list[Student]:
    """`is_work` knows the names of a submission's files. `ours` are the marks and the feedback,
    which may lie in the export's folder."""
    export = Path(os.path.realpath(export))
    written = {os.path.realpath(path) for path in ours}

    def inside(folder: Folder, place: Path) -> list[Entry]:
        return [each for each in archives.visible(folder) if str(place / each.name) not in written]

    try:
        top, place = _open(export), export
        entries = inside(top, place)
        while wrapper := _wrapper(entries, is_work):
            top, place = wrapper, place / wrapper.name
            entries = inside(top, place) + [entry for entry in entries if entry is not top]
    except Unreadable as error:
        raise UsageError(f"--class: {error}.\n  Download the export again, or unpack it and name "
                         "the folder.") from error
    if not entries:
        raise UsageError(f"--class: {export.name} is empty, so nothing was marked.")
    if any(entry.name == "exercise.json" for entry in entries):
        raise UsageError(f"--class: {export.name} is one submission, as it holds exercise.json.\n"
                         "  Leave out --class to mark it.")
    prefix = _classroom_prefix(top.name, entries)
    parts: dict[tuple[str, str], list[Student]] = {}
    for student in map(_student, entries):
        if prefix and isinstance(student.work, Folder) and student.folder.startswith(prefix):
            user = student.folder.removeprefix(prefix)
            student = replace(student, name=user, id=user)
        parts.setdefault((student.name, student.id), []).append(student)
    return [_composed(_together(each)) for each in parts.values()]


def named(paths: Sequence[Path]) -> list[Student]:
    """One student for each path of the command line. Only a link to a folder is followed."""
    found = []
    for path in paths:
        entry = archives.on_disk(path.resolve() if os.path.isdir(path) else path)
        student = _student(replace(entry, name=os.path.basename(os.path.abspath(path))))
        found.append(replace(student, folder=str(path)))
    uses = Counter((student.name, student.id) for student in found)
    return [_composed(student if uses[student.name, student.id] == 1 else  # as in */pingpong.c
                      replace(student, name=str(Path(path.parent.name, student.name))))
            for path, student in zip(paths, found)]
