"""Runs each lesson beside its stock peer, turn by turn, and prints medians, spread and ratio."""
import argparse
import re
import statistics

from verbslab import cli
from verbslab.lab import devices, kernel, local, Lab
from verbslab.lab.pair import Hosts

from . import paired, sampling, slices
from .contenders import Case, Path, cases

LAB_PATH = Path("rxe0", 1, 1, 4096)
#: Lengthens the runs, so that they outlast a profile or the slices.
ENDLESS = 1000


def _row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def _head(caption: str, *columns: str) -> None:
    print(f"\n{caption}\n")
    _row(*columns)
    _row(*["---"] * len(columns))


def _summary(figures: list[float]) -> str:
    low, median, high = statistics.quantiles(figures, n=4, method="inclusive")
    return f"{median:.1f} ({low:.1f} to {high:.1f})"


def _whole_runs(hosts: Hosts, case: Case, runs: int) -> tuple[list[float], list[float]]:
    ours: list[float] = []
    peers: list[float] = []
    turns = [(case.ours, ours), (case.peer, peers)]
    for _ in range(runs):
        for contender, figures in turns:
            figures.append(contender.measure(hosts))
        turns.reverse()  # neither always runs on the heels of the other
    return ours, peers


def _sliced_runs(hosts: Hosts, case: Case, runs: int) -> tuple[list[float], list[float]]:
    ours, peers = zip(*(slices.measure(hosts, case) for _ in range(runs)))
    return list(ours), list(peers)


def _compare(hosts: Hosts, case: Case, runs: int, sliced: bool) -> bool:
    if sliced and not case.same_packets:
        _row(case.title, "", "", "", "", "not sliced: the two send different packets")
        return True
    ours, peers = (_sliced_runs if sliced else _whole_runs)(hosts, case, runs)
    inverse = sliced and case.unit == "us"  # slices give rates, and the target is for times
    ratio = paired.ratio(peers, ours) if inverse else paired.ratio(ours, peers)
    met = case.is_met(ratio.median)
    bound = "at most" if case.unit == "us" else "at least"
    _row(case.title, "packets/s" if sliced else case.unit, _summary(ours), _summary(peers),
         str(ratio), f"{bound} {case.target}{'' if met else ': MISSED'}")
    return met


def _profile(hosts: Hosts, case: Case) -> None:
    for who, contender in [("ours", case.ours), ("peer", case.peer)]:
        shares = sampling.sample(hosts, contender)
        _row(case.title, who, *(f"{share:.1f}" for share in shares.values()))


def _table(title: str, hosts: Hosts, path: Path, scale: int, args: argparse.Namespace) -> bool:
    every = cases(path, scale * (ENDLESS if args.profile or args.slices else 1))
    chosen = [case for case in every if re.search(args.only, case.title)]
    if args.profile:
        _head(f"{title}. Percent of all CPUs' time.", "case", "who", *sampling.PARTS)
        for case in chosen:
            _profile(hosts, case)
        return True
    _head(f"{title}, {args.runs} pairs of runs.", "case", "unit", "ours", "peer", "ratio", "target")
    return all([_compare(hosts, case, args.runs, args.slices) for case in chosen])


def _pattern(text: str) -> str:
    try:
        if any(re.search(text, case.title) for case in cases(LAB_PATH, 1)):
            return text
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {error}") from error
    raise argparse.ArgumentTypeError(f"no case matches '{text}'. docs/performance.md lists them.")


def _own_path(machine: local.ThisMachine) -> Path:
    port = machine.port
    gids = [index for index, gid in port.gids().items() if gid.ipv4_mapped]
    # Where an address has both kinds, the RoCE v2 entry follows the v1 entry.
    return Path(port.device, port.number, gids[-1] if gids else None, devices.active_mtu(port))


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--kernel", choices=list(kernel.SERIES),
                        help="only this one, and in the lab even if this machine has a device")
    parser.add_argument("--runs", type=int, default=15, choices=range(2, 100), metavar="N",
                        help="of each program in each case (default: %(default)s)")
    parser.add_argument("--only", default="", type=_pattern, metavar="REGEX",
                        help="only the matching cases")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--profile", action="store_true",
                      help="show where the time goes, in place of how much it is; needs perf")
    mode.add_argument("--slices", action="store_true",
                      help="alternate every 80 ms, for a closer ratio; always in the lab")
    args = parser.parse_args()
    if args.profile:
        sampling.require_perf()
    machine = None if args.kernel or args.slices else local.working_device()
    if machine and not machine.port.iwarp:  # ibv_rc_pingpong cannot run on iWARP
        scale = 1 if machine.port.device.startswith("rxe") else 50
        return 0 if _table(f"This machine's {machine.port.device}", machine,
                           _own_path(machine), scale, args) else 1
    met = []
    for series in [args.kernel] if args.kernel else kernel.FIXED_SERIES:
        with Lab(series, hosts=1) as lab:
            met.append(_table(f"Linux {series}, Soft-RoCE, one guest", lab, LAB_PATH, 1, args))
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(cli.guarded(main))
