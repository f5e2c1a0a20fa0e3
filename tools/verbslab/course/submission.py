"""Finds the exercise and the source in what a student handed in. docs/grading.md has the rules."""
import codecs
import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from . import archives
from .archives import Entry, File
from .exercises import Exercise
from .untrusted import Unreadable

MARKER = "exercise.json"
FORMAT = "verbslab-exercise"
VERSION = 1
LARGEST_FILE = 256 << 10


class Rejected(Exception):
    """A submission that cannot be marked."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(problem)
        self.advice = advice


def marker(name: str) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION, "exercise": name}) + "\n"


def is_named(path: str, name: str) -> bool:
    """Allows for what browsers, file managers and course systems do to a file's name."""
    stem, suffix = (re.escape(part) for part in name.rsplit(".", 1))
    return bool(re.search(rf"(^|/|_\d+_|_assignsubmission_file_){stem}"
                          rf"( ?\(\d+\)|[ -]\d+|( -)? copy)*\.{suffix}$", path, re.I))


def _text(file: File) -> bytes:
    """Editors on Windows may save UTF-16, or put a byte order mark in front."""
    data = file.read(LARGEST_FILE)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def _listed(files: Sequence[File]) -> str:
    more = f" and {len(files) - 3} more" if len(files) > 3 else ""
    return ", ".join(file.name[-100:] for file in files[:3]) + more


@dataclass(frozen=True)
class Program:
    source: bytes
    notes: list[str]


class Submission:
    def __init__(self, work: Entry) -> None:
        files, self._unread = archives.walk(work)
        self._own: list[File] = []
        self._library: list[tuple[str, File]] = []  #: each with its path in the handout
        for file in files:
            if found := re.search(r"(?:^|/)((?:common|core)/.*)", file.name):
                self._library.append((found[1], file))
            else:
                self._own.append(file)

    def _at_top(self, name: str) -> list[File]:
        return [file for file in self._own if file.name == name]

    def _only(self, candidates: Sequence[File], name: str, advice: str) -> bytes:
        if not candidates:
            found = f", only {_listed(self._own)}" if self._own else ""
            raise Rejected(f"there is no {name}{found}", advice)
        try:
            text = _text(candidates[0])
            for other in candidates[1:]:
                if _text(other) != text:
                    raise Rejected(f"{_listed(candidates[:1])} and {_listed([other])} differ, and "
                                   f"either could be {name}", "Hand in only one of them.")
        except Unreadable as error:
            raise Rejected(str(error), advice) from error
        return text

    def _refuse_if_unread(self) -> None:
        if self._unread:
            raise Rejected(self._unread[0], "Hand in the .c file by itself, or the exercise's "
                                            "folder alone as a zip or a tar.gz.")

    def exercise_name(self, among: Sequence[Exercise]) -> str:
        advice = ("Name a folder that `verbslab exercise` wrote, or say which exercise it is with "
                  "--exercise NAME.")
        markers = self._at_top(MARKER) or [file for file in self._own
                                           if is_named(file.name, MARKER)]
        if not markers:
            self._refuse_if_unread()
            raise Rejected(f"there is no {MARKER}", advice)
        try:
            fields = json.loads(self._only(markers, MARKER, advice))
        except (ValueError, RecursionError) as error:
            raise Rejected(f"{MARKER} is not valid JSON", advice) from error
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise Rejected(f"{MARKER} does not describe a verbslab exercise", advice)
        if fields.get("version") != VERSION:
            raise Rejected(f"{MARKER} has version {fields.get('version')!r:.20}, and this verbslab "
                           f"reads version {VERSION}", "Mark it with the verbslab that wrote it.")
        name = fields.get("exercise")
        if not isinstance(name, str) or not any(name in exercise.names for exercise in among):
            raise Rejected(f"{MARKER} names an unknown exercise, {name!r:.60}",
                           "`verbslab exercise --list` shows the names. Choose one with --exercise "
                           "NAME. A teacher's own exercise needs --exercises DIR.")
        return name

    def _edited(self, handout: Mapping[str, str]) -> list[File]:
        def differs(path: str, file: File) -> bool:
            with contextlib.suppress(Unreadable):
                return path not in handout or _text(file) != handout[path].encode()
            return True

        return [File(path, file.read) for path, file in self._library
                if path.endswith((".c", ".h")) and differs(path, file)]

    def program(self, name: str, handout: Mapping[str, str]) -> Program:
        """`name` is the file that the exercise asks for, and `handout` what the student got."""
        given = [PurePosixPath(path).name for path in handout if path != name]
        sources = [file for file in self._own if file.name.lower().endswith(".c")]
        # A folder as it was handed out is marked by its own file, whatever else lies in it.
        candidates = (self._at_top(MARKER) and self._at_top(name)
                      or [file for file in sources if is_named(file.name, name)])
        sources = [file for file in sources if file not in candidates and not any(
            is_named(file.name, other) for other in given if other.endswith(".c"))]
        if not candidates:
            self._refuse_if_unread()
            candidates, sources = sources, []
        source = self._only(candidates, name, f"Save your program as {name}, and hand that in.")
        notes = [f"a part of the submission was not read: {why}" for why in self._unread[:3]]
        if candidates[0].name != name or sources:
            notes.append(f"{_listed(candidates[:1])} was marked"
                         + (f" as {name}" if candidates[0].name != name else "")
                         + (f", and not {_listed(sources)}" if sources else ""))
        if edited := self._edited(handout):
            notes.append("files that differ from what this verbslab hands out were ignored: "
                         f"{_listed(edited)}. Only {name} is marked.")
        return Program(source, notes)
