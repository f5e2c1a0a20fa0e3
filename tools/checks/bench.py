"""Runs each lesson beside its stock peer, turn by turn, and prints medians, spread and ratio."""
import argparse
import re
import statistics

from verbslab import cli, devices, kernel, local
from verbslab.errors import UsageError
from verbslab.lab import Lab
from verbslab.pair import Hosts

from .contenders import Case, Path, cases


def _summary(figures: list[float]) -> str:
    low, median, high = statistics.quantiles(figures, n=4, method="inclusive")
    return f"{median:.1f} ({low:.1f} to {high:.1f})"


def _compare(hosts: Hosts, case: Case, runs: int) -> bool:
    ours: list[float] = []
    peers: list[float] = []
    turns = [(case.ours, ours), (case.peer, peers)]
    for _ in range(runs):
        for contender, figures in turns:
            figures.append(contender.measure(hosts))
        turns.reverse()  # neither always runs on the heels of the other
    ratio = statistics.median(ours) / statistics.median(peers)
    bound = "at most" if case.unit == "us" else "at least"
    print(f"| {case.title} | {case.unit} | {_summary(ours)} | {_summary(peers)} | {ratio:.2f} | "
          f"{bound} {case.target}{'' if case.is_met(ratio) else ': MISSED'} |", flush=True)
    return case.is_met(ratio)


def _table(title: str, hosts: Hosts, every: list[Case], args: argparse.Namespace) -> bool:
    chosen = [case for case in every if re.search(args.only, case.title)]
    if not chosen:
        raise UsageError(f"no case matches '{args.only}'. docs/performance.md lists them.")
    print(f"\n{title}. Median (lower to upper quartile) of {args.runs} runs.\n\n"
          "| case | unit | ours | peer | ratio | target |\n| --- | --- | --- | --- | --- | --- |")
    return all([_compare(hosts, case, args.runs) for case in chosen])


def _own_path(machine: local.ThisMachine) -> Path:
    port = machine.port
    gids = [index for index, gid in port.gids().items() if gid.ipv4_mapped]
    # Where an address has both kinds, the RoCE v2 entry follows the v1 entry.
    return Path(port.device, port.number, gids[-1] if gids else None, devices.active_mtu(port))


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--kernel", choices=list(kernel.SERIES),
                        help="only this one, and in the lab even if this machine has a device")
    parser.add_argument("--runs", type=int, default=9, choices=range(2, 100), metavar="N")
    parser.add_argument("--only", default="", metavar="REGEX", help="only the matching cases")
    args = parser.parse_args()
    machine = None if args.kernel else local.working_device()
    if machine and not machine.port.iwarp:  # ibv_rc_pingpong cannot run on iWARP
        scale = 1 if machine.port.device.startswith("rxe") else 50
        return 0 if _table(f"This machine's {machine.port.device}", machine,
                           cases(_own_path(machine), scale), args) else 1
    met = []
    for series in [args.kernel] if args.kernel else kernel.SERIES:
        with Lab(series, hosts=1) as lab:
            met.append(_table(f"Linux {series}, Soft-RoCE, one guest", lab,
                              cases(Path("rxe0", 1, 1, 4096), 1), args))
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(cli.guarded(main))
