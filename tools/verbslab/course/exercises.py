"""The exercises: lessons to repair, programs to write in stages, and a teacher's own."""
import configparser
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from .. import catalog, paths
from ..catalog import Broken
from ..errors import LabError, UsageError
from . import trials
from .trials import Trial

DESCRIPTION = "exercise.ini"
VERSION = "1"
FIELDS = {"version", "summary", "core", "order"}
DEFAULT_CHECKS = {"with a peer that pauses": {"args": "-n 131", "pauses": "yes"}}


@dataclass(frozen=True)
class Exercise:
    names: tuple[str, ...]  #: the first gives nothing away
    program: str
    summary: str
    peer: Path  #: its source
    trials: tuple[Trial, ...]
    hints: tuple[str, ...]
    broken: Broken | None = None  #: what there is to repair; None for an exercise in stages
    core: bool = True
    order: int = 0

    @property
    def name(self) -> str:
        return self.names[0]

    def fingerprint(self) -> str:
        """Changes with anything that a mark depends on, but the submission and the seed."""
        files = [self.peer, *sorted(self.peer.parent.glob("*.h")),
                 *sorted(Path(__file__).parent.glob("*.*")),
                 *sorted((paths.SOURCE / "common").rglob("*.[ch]"))]
        return hashlib.sha256(b"".join([repr(self).encode(), *map(Path.read_bytes, files)])
                              ).hexdigest()


def _repair(broken: Broken) -> Exercise:
    given = broken.conditions
    args = {"server": given.args + given.server_args, "client": given.args + given.client_args}
    plan = [Trial(f"as {role}, under the task's conditions", role, args[role], args[other],
                  seconds=120, loss=given.loss, delay=given.delay, clients=given.clients)
            for role, other in (trials.ROLES, reversed(trials.ROLES))]
    checks = {section.removeprefix("check: "): fields for section, fields
              in catalog.sections(broken.lesson).items() if section.startswith("check: ")}
    for title, fields in (checks or DEFAULT_CHECKS).items():
        rest = {key: value for key, value in fields.items() if key not in ("only", "role")}
        try:
            plan += [trials.read(f"as {role}, {title}", role, rest)
                     for role in fields.get("role", "server client").split()
                     if broken.name in fields.get("only", broken.name).split()]
        except ValueError as error:
            raise LabError(f"{broken.lesson}/lesson.ini, [check: {title}]: {error}\n"
                           "  docs/extending.md gives the format.") from error
    return Exercise(tuple(dict.fromkeys([broken.exercise, broken.name])), broken.lesson,
                    broken.symptom, catalog.lesson_file(broken.lesson), tuple(plan),
                    tuple(broken.hints), broken)


def _in_stages(folder: Path) -> Exercise:
    if not re.fullmatch(r"[A-Za-z]\w{0,39}", folder.name, re.ASCII):
        raise ValueError("the folder's name must be a letter, then up to 39 letters, digits or _")
    for name in ("README.md", "start.c", "peer.c"):
        if not (folder / name).is_file():
            raise ValueError(f"there is no {name} beside it")
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string((folder / DESCRIPTION).read_text("utf-8-sig"), DESCRIPTION)
    about: dict[str, str] = {}
    stages = []
    for section in parser.sections():
        kind, _, title = (part.strip() for part in section.partition(":"))
        fields = dict(parser[section])
        try:
            if kind.lower() == "exercise":
                about = {key: " ".join(value.split()) for key, value in fields.items()}
            elif kind.lower() == "stage" and title:
                stages.append(trials.read(title, fields.pop("role", "").lower(), fields))
            else:
                raise ValueError("a section is [exercise] or [stage: NAME]")
        except ValueError as error:
            raise ValueError(f"[{section}]: {error}") from error
    hints = tuple(about.pop(key) for key in list(about) if key.startswith("hint"))
    if about.get("version") != VERSION:
        raise ValueError(f"[exercise] must say version = {VERSION}")
    if unknown := sorted(about.keys() - FIELDS):
        raise ValueError(f"[exercise]: there is no field '{unknown[0]}'")
    core, order = about.get("core", "yes").lower(), about.get("order", "0")
    if core not in ("yes", "no") or not order.isdecimal():
        raise ValueError("[exercise]: core must be yes or no, and order a whole number")
    if not any(stage.points for stage in stages):
        raise ValueError("it has no [stage: NAME] with points")
    return Exercise((folder.name,), folder.name, about.get("summary", ""), folder / "peer.c",
                    tuple(stages), hints, core=core == "yes", order=int(order))


def _folder_of(place: Path) -> list[Exercise]:
    found = []
    for file in sorted([*place.glob(DESCRIPTION), *place.glob(f"*/{DESCRIPTION}")]):
        try:
            found.append(_in_stages(file.parent.resolve()))
        except (OSError, ValueError, configparser.Error) as error:
            raise UsageError(f"cannot use {file}: {error}\n"
                             "  docs/own-exercises.md gives the format.") from error
    found += [_repair(catalog.read(lesson, file.resolve()))
              for lesson in catalog.LESSONS + catalog.ADVANCED
              for file in sorted(place.glob(f"{lesson}/mistakes/*.patch"))]
    return sorted(found, key=lambda exercise: exercise.order)


def load(own: Path | None = None) -> list[Exercise]:
    """A teacher's own come last, and take the place of ours of the same name."""
    private = _folder_of(own) if own else []
    if own and not private:
        raise UsageError(f"--exercises: there is no {own}/NAME/{DESCRIPTION}.\n"
                         "  docs/own-exercises.md says what the folder should hold.")
    public = [*map(_repair, catalog.exercises()), *_folder_of(paths.SOURCE / "exercises")]
    taken = {name for exercise in private for name in exercise.names}
    return [exercise for exercise in public if taken.isdisjoint(exercise.names)] + private


def find(name: str, among: list[Exercise]) -> Exercise:
    for exercise in among:
        if name in exercise.names:
            return exercise
    raise UsageError("\n    ".join([f"there is no exercise '{name}'.\n  The choices:",
                                    *(exercise.name for exercise in among)]))
