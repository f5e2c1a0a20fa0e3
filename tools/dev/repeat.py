"""Runs every twin and mistake many times, and its lesson under the same conditions."""
import argparse
import math
from collections.abc import Callable

from verbslab import catalog, cli
from verbslab.lab import kernel, Lab
from verbslab.lab.pair import PairResult


def _count(runs: int, run: Callable[[], PairResult], is_right: Callable[[PairResult], bool]) -> int:
    wrong = [result for result in (run() for _ in range(runs)) if not is_right(result)]
    for result in wrong[:3]:
        print(result)
    return runs - len(wrong)


def _repeat(lab: Lab, broken: catalog.Broken, runs: int) -> bool:
    failed = _count(runs, lambda: broken.conditions.run(lab, broken.name),
                    lambda result: broken.failed_as_expected(result, lab.device))
    controls = math.ceil(runs / 5)
    passed = _count(controls, lambda: broken.conditions.run(lab, broken.lesson),
                    lambda result: result.passed)
    print(f"{lab.kernel:5} {broken.name:26} failed for its reason {failed}/{runs}, "
          f"{broken.lesson} passed {passed}/{controls}", flush=True)
    return (failed, passed) == (runs, controls)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make repeat ARGS=", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these")
    parser.add_argument("--kernel", choices=list(kernel.SERIES), help="only this one")
    parser.add_argument("--device", choices=list(kernel.DEVICES), default="rxe")
    parser.add_argument("--runs", type=int, default=20, choices=range(1, 10000), metavar="N")
    args = parser.parse_args()
    chosen = [catalog.find(name) for name in args.names] or catalog.everything()
    verdicts = []
    for series in [args.kernel] if args.kernel else kernel.FIXED_SERIES:
        with Lab(series, args.device) as lab:
            verdicts += [_repeat(lab, broken, args.runs) for broken in chosen]
    print(f"{sum(verdicts)} of {len(verdicts)} went as expected every time.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    raise SystemExit(cli.guarded(main))
