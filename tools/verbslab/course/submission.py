"""The exercise folder as a stored format. docs/exercises.md describes it."""
import codecs
import json
import os
from dataclasses import dataclass
from pathlib import Path

from . import untrusted
from .exercises import Exercise

MARKER = "exercise.json"
FORMAT = "verbslab-exercise"
VERSION = 1
LARGEST_FILE = 256 << 10


class Rejected(Exception):
    """A folder that cannot be marked."""

    def __init__(self, problem: str, advice: str, exercise: str = "") -> None:
        super().__init__(problem)
        self.advice = advice
        self.exercise = exercise


@dataclass(frozen=True)
class Submission:
    exercise: Exercise
    source: bytes


def marker(name: str) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION, "exercise": name}) + "\n"


def _named_exercise(folder: Path, known: list[Exercise]) -> Exercise:
    advice = ("Name a folder that `verbslab exercise` wrote, or say which exercise it is with "
              "--exercise NAME.")
    try:
        fields = json.loads(untrusted.read(folder / MARKER, LARGEST_FILE))
    except untrusted.Unreadable as error:
        raise Rejected(str(error), advice) from error
    except (ValueError, RecursionError) as error:
        raise Rejected(f"{MARKER} is not valid JSON", advice) from error
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise Rejected(f"{MARKER} does not describe a verbslab exercise", advice)
    if fields.get("version") != VERSION:
        raise Rejected(f"{MARKER} has version {fields.get('version')!r:.20}, and this verbslab "
                       f"reads version {VERSION}", "Mark it with the verbslab that wrote it.")
    for exercise in known:
        if fields.get("exercise") in exercise.names:
            return exercise
    raise Rejected(f"{MARKER} names an unknown exercise, {fields.get('exercise')!r:.60}",
                   "`verbslab exercise --list` shows the names. Choose one with --exercise NAME.")


def _for_compiler(data: bytes) -> bytes:
    """Editors on Windows may save UTF-16, or put a byte order mark in front."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def read(folder: Path, known: list[Exercise], exercise: Exercise | None = None) -> Submission:
    """`exercise` overrules the folder's own word."""
    if not os.path.isdir(folder):
        raise Rejected("it is not a folder", "Name the exercise's folder. Unpack an archive first.")
    exercise = exercise or _named_exercise(folder, known)
    name = f"{exercise.program}.c"
    try:
        return Submission(exercise, _for_compiler(untrusted.read(folder / name, LARGEST_FILE)))
    except untrusted.Unreadable as error:
        raise Rejected(str(error), f"Save the repaired program in the folder as {name}.",
                       exercise.name) from error
