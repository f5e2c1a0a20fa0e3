"""run each lesson, then its broken twin, and explain the failure"""
import argparse
import contextlib
import dataclasses
import shlex
import textwrap

from .. import arguments, catalog, progress
from ..catalog import Broken
from ..errors import UsageError
from ..lab import local, Lab
from ..lab.pair import LISTENING, PairResult
from ..labelled import paint

WIDTH = 96


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = ("Exit status: 0 when every lesson passed and every broken program failed for "
                     "the reason that it names.")
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help="a lesson, twin or mistake, such as pingpong_overpost")
    parser.add_argument("--all", action="store_true", help="run every twin and every mistake")
    parser.add_argument("--lab", action="store_true",
                        help="use the virtual hosts even if this machine has an RDMA device")
    arguments.add_machine(parser)


def _chosen(args: argparse.Namespace) -> list[Broken]:
    if args.names and args.all:
        raise UsageError("give either names or --all, not both.")
    if args.names:
        return [catalog.find(f"{name}_broken" if name in catalog.FOLDERS else name)
                for name in args.names]
    return [broken for broken in catalog.everything()
            if args.all or (broken.is_twin and broken.lesson not in catalog.ADVANCED)]


def _can_run(broken: Broken, iwarp: bool) -> bool:
    if catalog.left_unbuilt(broken.lesson):
        progress.say(f"leaving out {broken.lesson}: it was not built, for want of librdmacm")
        return False
    if iwarp and broken.lesson not in catalog.LESSONS and not catalog.uses_rdma_cm(broken.lesson):
        progress.say(f"leaving out {broken.lesson}: iWARP cannot be connected by hand")
        return False
    return True


def _paragraph(label: str, text: str) -> None:
    lines = textwrap.wrap(text, WIDTH - 9, break_on_hyphens=False)
    print(f"  {paint(label.ljust(6), 'bold')} " + "\n         ".join(lines))


def _run(broken: Broken, program: str, hosts: Lab | local.ThisMachine) -> PairResult:
    conditions = broken.conditions
    if isinstance(hosts, local.ThisMachine):
        command = shlex.join([*conditions.wrapper, program, *conditions.args])
        if broken.lesson in catalog.LESSONS + catalog.ADVANCED:
            more = hosts.lesson_args(name_device=not catalog.uses_rdma_cm(broken.lesson))
            conditions = dataclasses.replace(conditions, args=conditions.args + more)
    else:
        command = broken.command.replace(broken.name, program)
    print(f"\n  $ {command}", flush=True)
    result = conditions.run(hosts, program)
    for label, side in result.sides.items():
        for line in (side.stderr + side.stdout).splitlines():
            if LISTENING not in line:
                print(f"  {paint(f'{label} |', label.split()[0])} {line}")
    return result


def _verdict(as_expected: bool, good: str, bad: str) -> bool:
    print("  " + (paint(good, "good") if as_expected else paint(f"UNEXPECTED: {bad}", "bad")))
    return as_expected


def _explain(broken: Broken) -> None:
    print()
    _paragraph("Cause:", broken.cause)
    _paragraph("Fix:", broken.fix)
    if broken.hardware:
        _paragraph("Note:", broken.hardware)
    print(f"\n  The lines that differ (- {broken.lesson}, + {broken.name}):")
    for line in broken.changes(context=1)[1:]:
        style = {"-": "good", "+": "bad"}.get(line[0])
        print("    ..." if line[0] == "@" else f"  {paint(line, style) if style else line}")


def _show(broken: Broken, hosts: Lab | local.ThisMachine) -> bool:
    print("\n" + paint(f"== {broken.lesson}, and {broken.name}, which {broken.title}", "bold"))
    passed = _verdict(_run(broken, broken.lesson, hosts).passed, "The lesson passed.",
                      "the lesson failed. `verbslab doctor` may say why.")
    failed = _verdict(broken.failed_as_expected(_run(broken, broken.name, hosts), hosts.device),
                      "The broken program failed, as it should.",
                      f"it did not fail as its header says. Expected: {broken.symptom}")
    _explain(broken)
    return passed and failed


def main(args: argparse.Namespace) -> int:
    chosen = _chosen(args)
    machine = None if args.lab or args.kernel or args.device else local.working_device()
    if machine:
        progress.say(f"using this machine's RDMA device {machine.port.device} "
                     f"({machine.port.transport}) for both sides; --lab uses virtual hosts")
    if not args.names:
        iwarp = machine.port.iwarp if machine else args.device == "siw"
        chosen = [broken for broken in chosen if _can_run(broken, iwarp)]
    for broken in chosen:
        arguments.locate(broken.lesson)
        arguments.locate(broken.name)
    surprises = []
    with contextlib.ExitStack() as stack:
        lab = None
        for broken in chosen:
            if machine and not (broken.conditions.loss or broken.conditions.delay):
                hosts: Lab | local.ThisMachine = machine
            else:
                if machine:
                    progress.say(f"{broken.name} needs loss or delay, so it runs in the lab")
                hosts = lab = lab or stack.enter_context(Lab(args.kernel or "6.1",
                                                             args.device or "rxe"))
            if not _show(broken, hosts):
                surprises.append(broken.name)
    if surprises:
        print(paint(f"\nNot as expected: {', '.join(surprises)}.", "bad"))
        return 1
    print(paint(f"\nAll as expected: {len(chosen)} correct and {len(chosen)} broken.", "good"))
    if not args.names and not args.all:
        print("Next: read hello/README.md, or see more mistakes with `verbslab demo --all`.")
    return 0
