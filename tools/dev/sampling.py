"""Where the CPUs' time goes while a contender runs, sampled with perf."""
import collections
import re
import shutil
import signal
import time

from verbslab.errors import LabError, UsageError
from verbslab.lab.pair import Hosts

from .contenders import Contender

#: A sample belongs to the first part that matches its "object symbol".
PARTS = {
    "idle": r"^\[kernel.* (\w+_safe_halt|default_idle|\w+_idle(_\w+)?|poll_idle)$",
    "scheduler": r"^\[kernel.* \w*(sched|task_switch|switch_mm|wake_up|_fair|ipi|update_curr|psi_)",
    "other kernel": r"^\[(?!vdso)",
    "payload": r" payload_\w+$",
    "verbcheck": r"^libverbcheck",
    "other user": r"",
}
SETTLE_SECONDS = 3
SAMPLE = """set -e; data=$(mktemp); trap 'rm -f "$data" "$data.old"' EXIT
perf record -q -a -e cpu-clock -F 997 -o "$data" sleep 10
perf report -i "$data" --stdio -q -F sample,dso,sym"""


def require_perf() -> None:
    if not shutil.which("perf"):
        raise UsageError("--profile needs perf. On Debian: sudo apt-get install linux-perf")


def shares(report: str) -> dict[str, float]:
    """Each part's percentage of the samples in perf's report."""
    samples: collections.Counter[str] = collections.Counter()
    for count, where, symbol in re.findall(r"^\s*(\d+)\s+(\S+)\s+\[.\] (\S+)", report, re.M):
        part = next(name for name, rule in PARTS.items() if re.search(rule, f"{where} {symbol}"))
        samples[part] += int(count)
    if not samples.total():
        raise LabError(f"perf took no samples:\n{report}")
    return {part: 100 * samples[part] / samples.total() for part in PARTS}


def sample(hosts: Hosts, contender: Contender) -> dict[str, float]:
    """Samples the middle of a long run, so that start-up does not count, and then ends it."""
    jobs = contender.start(hosts)
    try:
        time.sleep(SETTLE_SECONDS)
        perf = hosts.server.run(["sh", "-c", SAMPLE], timeout=120)
        if perf.status != 0:
            raise LabError(f"perf failed:\n{perf.stderr}")
        for job in jobs:
            if job.ended():
                raise LabError(f"`{contender.words}` ended too soon:\n{job.wait().output}")
        return shares(perf.stdout)
    finally:
        for job in jobs:
            job.signal(signal.SIGKILL)
            job.wait()
