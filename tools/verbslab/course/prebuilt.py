"""The trusted half of a marked run, built on this machine and kept in the cache.

    student/     common.o, the headers of common/ and confine: a student's code may see these
    reference/   the lessons
"""
import hashlib
import shutil
from pathlib import Path

from .. import catalog, paths, progress, system

CONFINE = Path(__file__).with_name("confine.c")
FLAGS = ["-std=c11", "-g"]


def folder() -> Path:
    common = sorted((paths.SOURCE / "common").rglob("*.[ch]"))
    lessons = [catalog.lesson_file(lesson) for lesson in catalog.LESSONS + catalog.ADVANCED
               if not catalog.left_unbuilt(lesson)]
    version = hashlib.sha256(system.output(["cc", "--version"]))
    for file in [Path(__file__), CONFINE, *common, *lessons]:
        version.update(file.read_bytes())

    def build(made: Path, _: Path) -> None:
        student, reference = made / "student", made / "reference"
        (student / "common/core").mkdir(parents=True)
        reference.mkdir()
        compiler = ["cc", *FLAGS, "-O2"]
        with progress.step("building the reference programs"):
            for header in (file for file in common if file.suffix == ".h"):
                shutil.copy(header, student / header.relative_to(paths.SOURCE))
            system.output([*compiler, "-o", student / "confine", CONFINE])
            system.output([*compiler, "-r", "-o", student / "common.o",
                           *(f"common/{file.name}" for file in common if file.match("common/*.c"))],
                          paths.SOURCE)
            for lesson in lessons:
                system.output([*compiler, "-o", reference / lesson.stem, lesson,
                               student / "common.o", *catalog.libraries(lesson.stem)])

    return system.cached(f"grading-{version.hexdigest()[:12]}", build)
