"""Decides whether a build or a trial passed, and what the student should look at next."""
import json
import re
import signal
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from ..lab.job import Result
from . import untrusted
from .exercises import Exercise
from .running import Outcome, Side
from .sandbox import BUILD_SECONDS
from .trials import RUNNING, Trial

#: What a lesson and verbcheck say in a run that goes well.
ROUTINE = re.compile(r"(?m)^.*(waiting for a client|; retrying|both (sides )?use"
                     r"|the devices allow|adds vendor error).*"
                     r"|^pausing$|^verbcheck: (note|summary):.*(\n  .*)*")
#: The lesson that verbcheck names is that of its rule, which need not be the exercise's.
LESSON = re.compile(r"(?m)^ +lesson: .*")
#: At the peer, these lines under a finding point into a file that the student has not got.
PLACES = re.compile(r"(?m)^ +(call:|earlier:|from) .*")
#: In one second of waiting. A timer that wakes a few times is no polling.
MOST_IDLE_CPU, MOST_IDLE_WAKEUPS = 0.25, 25

Complaint = tuple[str, str] | None  #: the problem, and advice


@dataclass(frozen=True)
class Fault:
    problem: str
    advice: str
    output: list[str] = field(default_factory=list)
    at: str = ""  #: in the student's file


def _place(text: str, exercise: Exercise) -> str:
    found = re.search(rf"\b{exercise.program}\.c:\d+", text)
    return found[0] if found else ""


def of_build(result: Result, exercise: Exercise) -> Fault | None:
    if result.timed_out:
        return Fault(f"the compiler had not finished after {BUILD_SECONDS} s",
                     "Look for a macro or an #include that never ends.")
    if result.status == 0:
        return None
    errors = re.findall(r"(?m)^.*(?:error:|undefined reference|out of memory).*", result.output)
    return Fault("it does not compile" + (f": {errors[0]}" if errors else ""),
                 f"Mend the compiler's first error. Only {exercise.program}.c is taken from your "
                 "folder.", untrusted.excerpt(result.output, 12),
                 _place("\n".join(errors[:1]), exercise))


def _complaints(result: Result) -> str:
    return LESSON.sub("", ROUTINE.sub("", result.stderr))


def _first_complaint(result: Result, speaker: str) -> str:
    found = re.search(rf"(?m)^{speaker}: (.*)", _complaints(result))
    return f": {found[1]}" if found else ""


def _ending(student: Side, outcome: Outcome, trial: Trial, exercise: Exercise) -> Complaint:
    """What went wrong in plain sight. The order puts causes before their effects."""
    own, peer, repair = student.result, outcome.peer.result, bool(exercise.broken)
    speaker = exercise.program if repair else "peer"
    peer_failed = (f"the peer failed{_first_complaint(peer, speaker)}",
                   "The peer keeps to the task, so look at what your side sent it.")
    if student.trace.findings and not trial.findings_allowed:
        return (f"verbcheck found {student.trace.findings[0]}",
                "Start at the call that verbcheck names.")
    if not own.timed_out and own.status - 128 in set(signal.Signals):
        return (f"it crashed with {signal.Signals(own.status - 128).name}",
                "Run it under gdb, in `verbslab shell`.")
    if repair and outcome.peer.trace.findings and not trial.findings_allowed:
        return (f"at the peer, verbcheck found {outcome.peer.trace.findings[0]}",
                "The peer is correct, so look at what your side gave it.")
    if outcome.peer_failed_first and not repair:
        return peer_failed
    if own.timed_out and not peer.stderr and peer.timed_out and trial.role == "server":
        return "it hung, and was stopped", "It did not listen on the port that -p names."
    if own.timed_out and trial.status != RUNNING:
        return "it hung, and was stopped", "Look for a loop or a wait that never ends."
    if not own.timed_out and str(own.status) != trial.status:
        if own.status:
            return (f"it exited with status {own.status}{_first_complaint(own, exercise.program)}",
                    "Start from its first error.")
        return {"1": ("the peer's data was wrong, and it exited with status 0" if repair else
                      "it exited with status 0, not 1", "Check all that the peer sends."),
                RUNNING: ("it exited, and should have run on", "It is to serve until it is killed.")
                }[trial.status]
    if repair and trial.status == "1":  # the lesson fails when its peer does
        return None
    if peer.timed_out:
        return (f"it exited with status {own.status} before the peer had finished with it"
                + _first_complaint(own, exercise.program) * bool(own.status),
                "The peer decides whether a run passed. Keep up the exchange with it to its end.")
    return peer_failed if peer.status else None


def _conduct(student: Side, outcome: Outcome, trial: Trial) -> Complaint:
    """It ended well. Did it go about it as the task says?"""
    trace, idle = student.trace, outcome.while_idle
    if trial.status != RUNNING and not trace.whole and not trial.findings_allowed:
        return "verbcheck did not see it to its end", "Leave the program by returning from main()."
    if trial.in_flight and not trial.in_flight[0] <= trace.most_in_flight <= trial.in_flight[1]:
        return (f"it had at most {trace.most_in_flight} READs or WRITEs in flight"
                if trace.most_in_flight < trial.in_flight[0] else
                f"it had {trace.most_in_flight} READs or WRITEs in flight",
                "Use the window that was agreed, and no more.")
    if trial.receive_first and trace.sends_with_no_receive > 1:  # the last needs no answer
        return (f"it posted {trace.sends_with_no_receive} SENDs while it had no receive posted",
                "The answer to a SEND can come at once.")
    if idle and (idle.cpu > MOST_IDLE_CPU or idle.wakeups > MOST_IDLE_WAKEUPS):
        return (f"it does not sleep: in a second with nothing to do, it used {idle.cpu:.0%} of a "
                f"CPU and was scheduled {idle.wakeups} times",
                "Wait for an event, not in a loop that polls.")
    printed = ([" ".join(line.split()) for line in side.result.stdout.strip().splitlines()]
               for side in (student, outcome.peer))
    for number, (own, peer) in enumerate(zip_longest(*printed, fillvalue=""), 1):
        if trial.same_output and own != peer:
            return (f"line {number} of its output is {own!r:.150}, and should be {peer!r:.150}",
                    "Only the result goes to stdout. Use stderr for anything else.")
    return None


def _shortcut(outcome: Outcome, trial: Trial) -> Complaint:
    """Ways to hide a lesson's bug without repairing it."""
    trace = outcome.students[0].trace
    report: dict[str, Any] = json.loads(outcome.peer.result.stdout)
    aborts = "--abort-after" in trial.yours + trial.peer
    if report["aborted"] != aborts or (not aborts and trial.clients == 1
                                       and trial.messages not in (None, report["iters"])):
        return "it changed the length of the run", "Leave the options as they were given."
    moved = trace.bytes_posted + outcome.peer.trace.bytes_posted
    if trial.clients == 1 and moved < report["bytes"]:  # further clients are not traced
        return (f"it reported {report['bytes']} bytes, but only {moved} were posted",
                "Every message has to be transferred.")
    own = re.search(r'"send_queue": ?\{"posted": ?(\d{1,9})', outcome.students[0].result.stdout)
    if "--json" in trial.yours and (counted := int(own[1]) if own else 0) != trace.posted:
        return (f"its report accounts for {counted} requests of the {trace.posted} that it sent",
                "Keep the accounting, to the last flushed request.")
    if 0 < trial.outstanding < trace.most_outstanding:
        return (f"it had {trace.most_outstanding} requests outstanding in one queue",
                "A longer queue only puts the failure off. Keep within -r and --depth.")
    if trace.unsignaled < trial.unsignaled:
        return (f"it left only {trace.unsignaled} requests unsignaled",
                "Each step has to do what its name says.")
    if trace.shared_wr_id is not None:
        return (f"two outstanding sends had the same wr_id, {trace.shared_wr_id}",
                "Their completions could not be told apart if they failed.")
    return None


def of_trial(outcome: Outcome, trial: Trial, exercise: Exercise) -> Fault | None:
    # Of several copies, one that failed by itself says more than those that were left waiting.
    students = sorted(outcome.students, key=lambda side: (not side.trace.findings,
                                                          side.result.timed_out))
    found, student = outcome.stopped_for, students[0]
    for side in students:
        if not found and (found := _ending(side, outcome, trial, exercise)
                          or _conduct(side, outcome, trial)):
            student = side
    if not found and exercise.broken and trial.status == "0":
        found = _shortcut(outcome, trial)
    if not found:
        return None
    peer = PLACES.sub("", _complaints(outcome.peer.result))
    said = {"yours": _complaints(student.result),
            "peer": peer if exercise.broken else re.sub(r"(?m)^verbcheck: .*(\n .*)*", "", peer),
            "others": "".join(map(_complaints, outcome.further))}
    return Fault(found[0], f"{found[1]} {trial.advice}".strip(),
                 [f"{label:9} | {line}" for label, text in said.items()
                  for line in untrusted.excerpt(text, 14)], _place(said["yours"], exercise))
