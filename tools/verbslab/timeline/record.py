"""Runs a program on both hosts of a lab, under `verbcheck --trace`."""
import dataclasses
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import catalog
from ..errors import LabError
from ..lab import Lab
from ..lab.job import Result, Sink
from ..lab.pair import LISTENING, NOT_STARTED, PairResult

#: What a lesson says when the fault is the other side's.
PEER_STOPPED = "the peer stopped"
DEVICES = {"rxe": "Soft-RoCE", "siw": "Soft-iWARP"}


@dataclasses.dataclass(frozen=True)
class Recording:
    title: str
    setting: str
    traces: list[Path]
    complaints: dict[Path, str]
    result: PairResult


def conditions_of(program: str, args: Sequence[str] = ()) -> catalog.Conditions:
    """A twin or mistake brings its header's conditions, and `args` come after those."""
    known = {broken.name: broken.conditions for broken in catalog.everything()}
    conditions = known.get(program, catalog.Conditions())
    return dataclasses.replace(conditions, args=(*conditions.args, *args))


def complaint(result: Result, program: str) -> str | None:
    """A failed program's reason, unless it only passes on its peer's."""
    if result.status == 0:
        return None
    if result.timed_out:
        return "It did not end by itself, and was stopped."
    said = [text.removeprefix(f"{program}: ") for text in re.split(r"\n(?=\S)", result.stderr)
            if text.removeprefix(f"{program}: ").strip()
            and not text.startswith("verbcheck: ") and LISTENING not in text]
    # A lesson follows each error with indented advice, and its first error is the cause.
    errors = [text for text in said if "\n " in text] or said[-1:]
    if not errors:
        return f"It exits with status {result.status}."
    if errors[0].startswith(PEER_STOPPED):
        return None
    reason = errors[0].strip().splitlines()[0].rstrip(".")
    return f"It exits with status {result.status}: {reason}."


def _title(name: str, conditions: catalog.Conditions) -> str:
    extras = [f"{conditions.loss:g}% loss"] * bool(conditions.loss)
    extras += [f"{conditions.delay:g} ms delay"] * bool(conditions.delay)
    extras += ["strict"] * ("--strict" in conditions.wrapper)
    extras += [f"{role} {shlex.join(words)}" for role, words in (
        ("client", conditions.client_args), ("server", conditions.server_args)) if words]
    return " ".join([name, *map(shlex.quote, conditions.args)]) + (
        f" ({', '.join(extras)})" if extras else "")


def run(lab: Lab, program: str, conditions: catalog.Conditions, folder: Path,
        sinks: Callable[[str], Sink] | None = None) -> Recording:
    """Leaves the traces in `folder`, as NAME-client.jsonl and NAME-server.jsonl."""
    name = Path(program).name
    written = Path(tempfile.mkdtemp(prefix="timeline-", dir=lab.scratch))
    wrapper = conditions.wrapper
    traced = ("verbcheck", "--trace", f"/lab/{written.name}/%h-%p",
              *(wrapper[1:] if wrapper[:1] == ("verbcheck",) else wrapper))
    result = dataclasses.replace(conditions, wrapper=traced).run(lab, program, sinks=sinks)
    traces, complaints = [], {}
    for role, side in (("client", result.client), ("server", result.server)):
        # A script may start several processes that open the device. The busiest is the one.
        busiest = max(written.glob(f"{role}-*"), key=lambda file: file.stat().st_size, default=None)
        if busiest:
            traces.append(folder / f"{name}-{role}.jsonl")
            try:
                shutil.move(busiest, traces[-1])
            except OSError as error:
                raise LabError(f"cannot write {traces[-1]}: {error.strerror}.\n"
                               "  Make room, or choose another folder.") from error
            if side is not NOT_STARTED and (words := complaint(side, name)):
                complaints[traces[-1]] = words
    if not traces:
        raise LabError(f"{name} opened no RDMA device, so there is nothing to draw (the server "
                       f"exited with status {result.server.status}).\n  Check its arguments with "
                       "`verbslab pair`. It has to be linked dynamically with libibverbs.")
    return Recording(_title(name, conditions),
                     f"{DEVICES[lab.device]}, Linux {lab.kernel}, virtual hosts", traces,
                     complaints, result)
