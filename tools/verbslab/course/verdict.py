"""Decides whether a build or a trial passed, and what the student should look at next."""
import json
import re
import signal
from dataclasses import dataclass, field
from typing import Any

from ..lab.job import Result
from . import untrusted
from .running import Outcome
from .sandbox import BUILD_SECONDS
from .trials import Trial

HINTS = "README.md has hints."
#: What a lesson and verbcheck say in a run that goes well.
ROUTINE = re.compile(r"(?m)^.*(waiting for a client|; retrying|both (sides )?use).*"
                     r"|^verbcheck: (note|summary):.*(\n  .*)*")
#: The lines under a finding. At the reference they point into a file that the student has not got.
PLACES = re.compile(r"(?m)^ +(call:|earlier:|from|lesson:) .*")


@dataclass(frozen=True)
class Fault:
    problem: str
    advice: str
    output: list[str] = field(default_factory=list)


def of_build(result: Result) -> Fault | None:
    if result.timed_out:
        return Fault(f"the compiler had not finished after {BUILD_SECONDS} s",
                     "Look for a macro or an #include that never ends.")
    if result.status == 0:
        return None
    errors = re.findall(r"(?m)^.*(?:error|undefined reference|out of memory).*", result.output)
    return Fault("it does not compile" + (f": {errors[0]}" if errors else ""),
                 "Mend the compiler's first error. Only this one file is built, with the original "
                 "common/.", untrusted.excerpt(result.output, 12))


def _complaints(result: Result) -> str:
    return ROUTINE.sub("", result.stderr)


def _first_complaint(result: Result, lesson: str) -> str:
    found = re.search(rf"(?m)^{lesson}: (.*)", _complaints(result))
    return f": {found[1]}" if found else ""


def _ending(outcome: Outcome, lesson: str) -> tuple[str, str] | None:
    """What went wrong in plain sight. The order puts causes before their effects."""
    own, peer = outcome.student.result, outcome.reference.result
    if outcome.stopped_for:
        return outcome.stopped_for
    if findings := outcome.student.trace.findings:
        return f"verbcheck found {findings[0]}", f"Start at the call that verbcheck names. {HINTS}"
    if not own.timed_out and own.status - 128 in set(signal.Signals):
        return (f"it crashed with {signal.Signals(own.status - 128).name}",
                "Run it under gdb, in `verbslab shell`.")
    if findings := outcome.reference.trace.findings:
        return (f"at the reference, verbcheck found {findings[0]}",
                f"The reference is correct, so look at what your side gave it. {HINTS}")
    if own.timed_out:
        return "it hung, and was stopped", f"Look for a loop or a wait that never ends. {HINTS}"
    if own.status != 0:
        return (f"it exited with status {own.status}{_first_complaint(own, lesson)}",
                f"Start from its first error. {HINTS}")
    if not peer.timed_out and peer.status != 0:
        return (f"the reference failed{_first_complaint(peer, lesson)}",
                f"The reference is correct, so look at what your side sent it. {HINTS}")
    if peer.timed_out:
        return ("it exited with status 0 before the reference had finished a transfer with it",
                "The reference decides whether a run passed. Keep the program's exchange with it.")
    return None


def _shortcut(outcome: Outcome, trial: Trial) -> tuple[str, str] | None:
    """Both sides exited with 0. What remains are ways to hide a bug without repairing it."""
    trace = outcome.student.trace
    report: dict[str, Any] = json.loads(outcome.reference.result.stdout)
    if not trace.whole:
        return "verbcheck did not see it to its end", "Leave the program by returning from main()."
    if (report["aborted"] != any(word.startswith("--abort-after") for words in trial.args.values()
                                 for word in words)
            or trial.messages not in (None, report["iters"])):
        return "it changed the length of the run", "Leave the options as they were given."
    moved = trace.bytes_posted + outcome.reference.trace.bytes_posted
    if trial.clients == 1 and moved < report["bytes"]:  # further clients are not traced
        return (f"it reported {report['bytes']} bytes, but only {moved} were posted",
                "Every message has to be transferred.")
    if trial.messages and trace.most_outstanding >= trial.messages // 2:
        return (f"it had {trace.most_outstanding} requests outstanding in one queue, in a run of "
                f"{trial.messages} messages",
                f"A longer queue only puts the failure off. Keep within -r and --depth. {HINTS}")
    if trace.shared_wr_id is not None:
        return (f"two outstanding sends had the same wr_id, {trace.shared_wr_id}",
                f"Their completions could not be told apart if they failed. {HINTS}")
    return None


def of_trial(outcome: Outcome, trial: Trial, lesson: str) -> Fault | None:
    found = _ending(outcome, lesson) or _shortcut(outcome, trial)
    if not found:
        return None
    said = {"yours": _complaints(outcome.student.result),
            "reference": PLACES.sub("", _complaints(outcome.reference.result)),
            "others": "".join(map(_complaints, outcome.further))}
    return Fault(*found, [f"{label:9} | {line}" for label, text in said.items()
                          for line in untrusted.excerpt(text, 14)])
