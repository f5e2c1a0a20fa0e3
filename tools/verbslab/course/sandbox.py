"""A lab in which one guest runs students' code, confined, and the other only the reference."""
import contextlib
import itertools
import os
import shutil
import signal
from pathlib import Path

from .. import catalog, paths, system
from ..errors import LabError
from ..lab import shares, Lab
from ..lab.job import Argv, Job, Result, Sink
from . import prebuilt
from .submission import Submission

NOBODY = 65534
BUILD_SECONDS = 60
SHELL = ["/.lab/busybox", "sh", "-ec"]
#: In both guests: the one folder of this machine's that a student's program can write to.
#: verbcheck compares the two ends of a connection through it.
COMMON_GROUND = "/ground"
SET_UP = f"""
chmod 755 /
cp -r /lab/kit /kit
chmod -R a+rX /kit
mkdir -p /work {COMMON_GROUND}
mount -t tmpfs none /work
echo 0 >/proc/sys/user/max_user_namespaces
"""
FRESH_FOLDER = """
umount -l /work
mount -t tmpfs -o size=32m,nr_inodes=1k none /work
cat /lab/source >"/work/$0"
cd /work
exec "$@"
"""


def hidden_folders(submissions: list[Path]) -> list[str]:
    """What guests would see of the submissions, of verbslab and of this machine's additions."""
    # Only those with a source: a link to /usr/lib, handed in as a folder, must not hide that.
    private = [folder for folder in submissions for lesson in catalog.FOLDERS
               if os.path.isfile(folder / f"{lesson}.c")]
    folders = [Path("/opt"), Path("/usr/local"), Path("/usr/src"), Path.home(), paths.SOURCE,
               paths.PROGRAMS, paths.cache(), *private]
    seen = {folder for folder in (given.resolve() for given in folders) if os.path.isdir(folder)
            and any(folder.is_relative_to(shared) for shared in shares.SYSTEM)}
    return ["/lab", *sorted(str(folder) for folder in seen if not seen & set(folder.parents))]


def stop(job: Job) -> Result:
    """Returns once everything that a confined job started has gone."""
    job.signal(signal.SIGTERM)
    return job.wait(10)


class Sandbox:
    """`private` are folders that no student's code may see."""

    def __init__(self, private: list[Path]) -> None:
        self.lab = Lab(own_folders=False)
        # Shared files belong to whoever runs QEMU, and verbcheck reads only its own user's.
        self._uid = os.getuid() or NOBODY
        self._hidden = hidden_folders(private)
        self._runs = itertools.count()

    @property
    def student_trace(self) -> Path:
        return self._ground / "student.jsonl"

    def open(self) -> None:
        checker = ["bin/verbcheck", "lib/verbslab/libverbcheck.so"]
        built = [paths.TOOLS / "verbcheck", paths.TOOLS.parent / checker[1]]
        if missing := [file for file in built if not file.is_file()]:
            raise LabError(f"{missing[0]} is missing.\n  Run `make`, or `make install`, again.")
        made = prebuilt.folder()
        scratch = self.lab.__enter__().scratch
        shutil.copytree(made / "student", scratch / "kit")
        shutil.copytree(made / "reference", scratch / "reference")
        for file, name in zip(built, checker):
            (scratch / "kit" / name).parent.mkdir(parents=True)
            shutil.copy(file, scratch / "kit" / name)
        self._ground = scratch / "verbcheck"
        self.reference_trace = scratch / "reference.jsonl"
        for guest in self.lab.guests:
            guest.check([*SHELL, SET_UP])
        self.lab.server.check([*SHELL, "cp -r /lab/reference /; chmod -R a+rX /reference"])

    def close(self) -> None:
        self.lab.close()

    def check_health(self) -> None:
        """Raises LabError if a guest no longer answers."""
        for guest in self.lab.guests:
            guest.check([*SHELL, "true"])

    def _confined(self, argv: Argv, hide: bool = True) -> Argv:
        return ["/kit/confine", str(self._uid), f"/lab/{self._ground.name}",
                *(self._hidden if hide else []), "--", *argv]

    def build(self, submission: Submission) -> Result:
        """In the guest, because `#include` and `.incbin` read whatever the compiler can."""
        name = submission.exercise.lesson
        self.sweep()
        (self.lab.scratch / "source").write_bytes(submission.source)
        compiler = ["cc", *prebuilt.FLAGS, "-Werror=implicit-function-declaration", "-iquote", "/kit",
                    "-iquote", "/kit/common", "-iquote", "/kit/common/core", "-o", name,
                    f"{name}.c", "/kit/common.o", *catalog.libraries(name)]
        job = self.lab.client.start([*SHELL, FRESH_FOLDER, f"{name}.c", *self._confined(compiler)],
                                    env={"PATH": "/usr/bin:/bin", "LANG": "C"})
        in_time = job.ended(BUILD_SECONDS)
        result = stop(job)
        return Result(result.status, result.stdout, result.stderr, not in_time)

    def start_student(self, lesson: str, seed: int, args: Argv, sink: Sink) -> Job:
        argv = self._checked(seed, f"{COMMON_GROUND}/{self.student_trace.name}", f"./{lesson}")
        return self.lab.client.start(self._confined([*argv, *args]), cwd="/work", sink=sink, env={
            "PATH": "/usr/bin:/bin", "HOME": "/tmp", "VERBCHECK_SHARE": COMMON_GROUND})

    def start_reference(self, lesson: str, seed: int, args: Argv) -> Job:
        argv = self._checked(seed, f"/lab/{self.reference_trace.name}", f"/reference/{lesson}")
        return self.lab.server.start(self._confined([*argv, "--json", *args], hide=False),
                                     env={"VERBCHECK_SHARE": COMMON_GROUND})

    def start_further_client(self, lesson: str, args: Argv) -> Job:
        """Unchecked, and beside the reference: it is only there to compete."""
        return self.lab.server.start(self._confined([f"/reference/{lesson}", *args], hide=False))

    @staticmethod
    def _checked(seed: int, trace: str, program: str) -> list[str]:
        return ["/kit/bin/verbcheck", "--strict", "--seed", str(seed), "--trace", trace, program]

    def is_littered(self) -> bool:
        """Whether the common ground holds more than verbcheck's few files, of limited size."""
        try:
            with os.scandir(self._ground) as entries:
                return any(count >= 8 or entry.is_dir(follow_symlinks=False)
                           for count, entry in enumerate(entries))
        except OSError:
            return True

    def sweep(self) -> None:
        """Call it only while none of a student's code runs. The common ground is replaced, not
        emptied, because a guest would remember a mode that a program had given it."""
        system.output(["chmod", "-R", "u+rwx", self._ground])
        system.output(["rm", "-rf", self._ground])
        self._ground = self.lab.scratch / f"ground-{next(self._runs)}"
        self._ground.mkdir()
        self._ground.chmod(0o777)
        with contextlib.suppress(OSError):  # in a container, root may have no other user to give
            os.chown(self._ground, self._uid, -1)
        self.reference_trace.write_bytes(b"")
        self.reference_trace.chmod(0o666)
