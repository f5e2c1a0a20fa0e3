"""mark exercises, one submission or a whole class"""
import argparse
import contextlib
import os
import sys
from pathlib import Path

from .. import progress
from ..course import archives, exercises, exports, feedback, journal, marks, submission
from ..course.batch import Batch
from ..course.destination import STDOUT, Destination
from ..course.grader import Grader
from ..errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = ("Exit status: 0 when all passed, 1 when any failed or could not be marked. "
                     "After an interruption, the same command goes on where it stopped.")
    parser.add_argument("--class", dest="export", metavar="EXPORT",
                        help="mark everyone in this zip or folder, as Canvas, Moodle or GitHub "
                             "Classroom gives it")
    for kind in ("csv", "json"):
        parser.add_argument(f"--{kind}", nargs="?", const=STDOUT, metavar="FILE",
                            help=f"write the marks as {kind.upper()}, to FILE or to stdout")
    parser.add_argument("--feedback", type=Path, metavar="DIR",
                        help="write a file for each student (default with --class: a folder "
                             "beside the marks)")
    parser.add_argument("--exercise", metavar="NAME",
                        help="mark every submission as this exercise, whatever it says it is")
    parser.add_argument("--exercises", type=Path, metavar="DIR", help="also use your own, in DIR")
    parser.add_argument("--seed", type=int, metavar="N",
                        help="have the peer send the data of an earlier mark (default: random)")
    parser.add_argument("submissions", nargs="*", metavar="SUBMISSION",
                        help="an exercise's folder, a .c file, a zip or a tar.gz")


def _inputs_and_destinations(args: argparse.Namespace) -> tuple[list[Path], list[Destination]]:
    names: list[str] = args.submissions
    destinations = []
    for kind, name in (("csv", args.csv), ("json", args.json)):
        if name and name != STDOUT and (os.path.isdir(name) or name.lower().endswith(".c")
                                        or archives.SUFFIX.search(name)):
            names, name = [name, *names], STDOUT  # as in `grade --json alice bob`
        if name:
            destinations.append(Destination(kind, name))
    if len({os.path.abspath(place.name) for place in destinations}) < len(destinations):
        raise UsageError("--csv and --json cannot go to the same place. Give each a FILE.")
    if args.export and names:
        raise UsageError(f"--class takes one zip or folder, and '{names[0]}' would be a second.\n"
                         "  Name the folder that holds them all, or leave out --class.")
    if not (names := [args.export] if args.export else names):
        raise UsageError("name the folders or files to mark.\n"
                         "  For example: verbslab grade ex1, or verbslab grade --class export.zip")
    if missing := [name for name in names if not os.path.lexists(name)]:
        raise UsageError(f"there is no file or folder '{missing[0]}', so nothing was marked.\n"
                         "  Check the name, and put it in quotes if it has spaces.")
    for place in destinations:
        place.earlier()
    return [Path(name) for name in names], destinations


def _feedback_folder(args: argparse.Namespace, files: list[Path]) -> Path | None:
    if args.feedback or not args.export:
        return args.feedback and Path(args.feedback)
    return files[0].with_name(f"{files[0].stem}-feedback") if files else Path("feedback")


def main(args: argparse.Namespace) -> int:
    inputs, destinations = _inputs_and_destinations(args)
    known = exercises.load(args.exercises)
    if args.exercise:
        exercises.find(args.exercise, known)
    files = [Path(place.name) for place in destinations if place.name != STDOUT]
    report = sys.stderr if len(files) < len(destinations) else sys.stdout
    folder = _feedback_folder(args, files)
    outputs = [*files, folder] if folder else files
    work = [submission.MARKER, *{f"{exercise.program}.c" for exercise in known}]
    students = exports.named(inputs) if not args.export else exports.students(
        inputs[0], lambda name: any(submission.is_named(name, each) for each in work), outputs)
    letters = feedback.files(folder, students) if folder else []
    feedback.check(letters)

    kept = journal.Journal(journal.key([os.path.abspath(path) for path in inputs], args.exercise,
                                       args.seed))
    grader = Grader([*inputs, *outputs, *([args.exercises] if args.exercises else [])])
    found: list[marks.Mark] = []
    try:
        with contextlib.closing(grader):
            for mark in Batch(grader, kept, known, args.exercise, args.seed).marks(students):
                found.append(mark)
                print(marks.as_text(mark, report), file=report, flush=True)
    except BaseException:
        for place in destinations:
            place.write_part(found, len(students))
        if os.path.exists(kept.file):
            progress.say("run the same command again to go on from here")
        raise

    for place in destinations:
        place.write(found)
    for file, mark in zip(letters, found):
        feedback.write(file, mark, mark.exercise and exercises.find(mark.exercise, known).name)
    if folder:
        progress.say(f"each student's feedback is in {folder}")
    if unmarked := sum(mark.unmarked for mark in found):
        progress.say(f"the lab failed to mark {unmarked}. The same command tries only those again")
    else:
        kept.delete()
    passed = sum(mark.result == marks.PASS for mark in found)
    print(f"{passed} of {len(found)} passed" + (f", {unmarked} unmarked" if unmarked else ""),
          file=report)
    return 0 if passed == len(found) else 1
