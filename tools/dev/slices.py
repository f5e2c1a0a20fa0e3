"""Two contenders' speeds from short slices in turn, which a drifting machine treats alike.

It counts packets, so the two must send equally many for each operation.
"""
import dataclasses
import signal
import statistics
import sys
from pathlib import Path

from verbslab.errors import LabError
from verbslab.lab.job import Job
from verbslab.lab.pair import Hosts

from .contenders import Case

SLICES_IN_A_RUN = 20
COUNTER = "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"
#: A job leads a process group, so this prints the group's id.
TELL_GROUP = ["sh", "-c", 'echo $$; exec "$@"', "sh"]


def _groups(jobs: tuple[Job, Job]) -> str:
    if not all(job.wait_for(r"^\d+\n") for job in jobs):
        raise LabError("a contender did not start.\n  Is this machine busy with something else?")
    return ",".join(job.first_line() for job in jobs)


def mean_rates(output: str) -> tuple[float, float]:
    """Averages each of the slicer's two columns."""
    ours, peer = zip(*(map(float, line.split()) for line in output.splitlines()))
    return statistics.fmean(ours), statistics.fmean(peer)


def measure(hosts: Hosts, case: Case) -> tuple[float, float]:
    """Packets a second in one run: ours, and the peer's. Each run starts the programs anew,
    because two starts of one program can differ by several percent for as long as they live."""
    slicer = Path(__file__).with_name("slicer.py").read_text()
    moved = dataclasses.replace(case.ours, words=f"{case.ours.words} -p 18516")
    jobs: list[Job] = []
    try:
        jobs += (peer := case.peer.start(hosts, TELL_GROUP))
        jobs += (ours := moved.start(hosts, TELL_GROUP))
        result = hosts.server.run(
            [Path(sys.executable).resolve(), "-c", slicer, COUNTER, str(SLICES_IN_A_RUN),
             _groups(ours), _groups(peer)])
        for job in jobs:
            if job.ended():
                raise LabError(f"a program of '{case.title}' ended too soon:\n{job.wait().output}")
        if result.status != 0:
            raise LabError(f"the slicer failed:\n{result.stderr}")
        return mean_rates(result.stdout)
    finally:
        for job in jobs:
            job.signal(signal.SIGKILL)
            job.wait()
