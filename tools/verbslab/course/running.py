"""Runs one trial: the student's program against the reference, watched from outside."""
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..errors import LabError
from ..lab.job import Job, Result
from ..lab.pair import LISTENING
from . import traces
from .sandbox import Sandbox, stop
from .trials import Trial

MOST_OUTPUT = 1 << 20
#: Seconds that the reference works between two pauses.
SPELL = 0.4
#: Seconds that a side gets to say its piece, once the run is lost.
LAST_WORDS = 3
NOT_STARTED = Result(0, "", "", timed_out=True)


@dataclass(frozen=True)
class Side:
    result: Result  #: timed_out if it had to be stopped
    trace: traces.Summary


@dataclass(frozen=True)
class Outcome:
    student: Side
    reference: Side
    stopped_for: tuple[str, str] | None  #: the limit that the student's program broke, and advice
    further: Sequence[Result] = ()  #: the other clients


class _LimitBroken(Exception):
    """Its arguments are the problem and the advice."""


class Run:
    def __init__(self, sandbox: Sandbox, lesson: str, trial: Trial) -> None:
        self._sandbox = sandbox
        self._lesson = lesson
        self._trial = trial
        self._printed = 0
        self._student: Job | None = None
        self._reference: Job | None = None
        self._further: list[Job] = []

    def run(self) -> Outcome:
        self._sandbox.sweep()
        self._sandbox.lab.set_link(self._trial.loss, self._trial.delay)
        self._deadline = time.monotonic() + self._trial.seconds
        stopped_for = None
        try:
            self._play()
        except _LimitBroken as limit:
            stopped_for = limit.args[0], limit.args[1]
        further = [self._end(job, stop) for job in self._further]
        student = self._end(self._student, stop)
        reference = self._end(self._reference, lambda job: job.wait(0))
        return Outcome(Side(student, traces.summarise(self._sandbox.student_trace)),
                       Side(reference, traces.summarise(self._sandbox.reference_trace)),
                       stopped_for, further)

    @staticmethod
    def _end(job: Job | None, how: Callable[[Job], Result]) -> Result:
        if not job:
            return NOT_STARTED
        was_running = not job.ended()
        result = how(job)
        return Result(result.status, result.stdout, result.stderr, was_running)

    def _count(self, _: int, data: bytes) -> None:
        self._printed += len(data)

    def _args(self, role: str) -> list[str]:
        trial = self._trial
        return [*trial.args[role], "--timeout", str(trial.patience), "-p", str(trial.port)]

    def _start_further_clients(self, over: Callable[[], bool]) -> None:
        """Once the first has connected: under verbcheck it is the slower to start."""
        sandbox = self._sandbox
        self._wait(lambda: over() or traces.summarise(sandbox.reference_trace).connected)
        server = sandbox.lab.client if self._trial.role == "server" else sandbox.lab.server
        for _ in range(1, self._trial.clients):
            self._further.append(sandbox.start_further_client(
                self._lesson, [*self._args("client"), server.address]))

    def _start(self, role: str) -> Job:
        trial, lab, args = self._trial, self._sandbox.lab, self._args(role)
        if role == trial.role:
            args += [lab.server.address] if role == "client" else []
            self._student = self._sandbox.start_student(self._lesson, trial.seed, args, self._count)
            return self._student
        args += [lab.client.address] if role == "client" else []
        self._reference = self._sandbox.start_reference(self._lesson, trial.seed, args)
        return self._reference

    def _wait(self, done: Callable[[], bool], seconds: float = float("inf")) -> bool:
        """False if the time passes first. All waiting is done here, to keep up the limits."""
        end = time.monotonic() + seconds
        while True:
            if self._printed > MOST_OUTPUT:
                raise _LimitBroken(f"it printed more than {MOST_OUTPUT >> 20} MiB",
                                   "Take out the debugging output.")
            if self._sandbox.is_littered():
                raise _LimitBroken("it wrote files of its own into verbcheck's folder",
                                   "The exercise needs no files.")
            if done():
                return True
            if time.monotonic() > self._deadline:
                raise _LimitBroken(f"it had not finished after {self._trial.seconds:g} s",
                                   "Look for a loop that never ends, or a sleep.")
            if time.monotonic() > end:
                return False
            time.sleep(0.03)

    def _play(self) -> None:
        patience = self._trial.patience
        server = self._start("server")
        self._wait(lambda: server.ended() or server.wait_for(LISTENING, 0), 2 * patience)
        if server.ended() or not server.wait_for(LISTENING, 0):
            if server is self._reference:
                raise LabError(f"the reference did not start. {server.wait(0).output}")
            return
        sides = [server, self._start("client")]

        def one_ended() -> bool:
            return any(side.ended() for side in sides)

        def settled() -> bool:
            """A client that has ended well does not end a run in which others go on."""
            return one_ended() and (any(side.status for side in sides)
                                    or all(job.ended() for job in self._further))

        if self._trial.clients > 1:
            self._start_further_clients(one_ended)
        if self._trial.pauses:
            self._pause_reference(one_ended)
        self._wait(lambda: settled()
                   or any(side.wait_for("verbcheck: error: ", 0) for side in sides))
        all_well = one_ended() and not any(side.status for side in sides)
        self._wait(lambda: all(side.ended() for side in sides),
                   patience if all_well else LAST_WORDS)

    def _pause_reference(self, over: Callable[[], bool]) -> None:
        assert self._reference
        self._wait(lambda: over() or traces.summarise(self._sandbox.reference_trace).connected)
        for seconds in self._trial.pauses:
            if self._wait(over, SPELL):
                return
            self._reference.signal(signal.SIGSTOP)
            self._wait(over, seconds)
            self._reference.signal(signal.SIGCONT)
