"""The benchmark's cases: each lesson, and the program that it is measured against."""
import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass

from verbslab import paths
from verbslab.errors import LabError
from verbslab.lab.pair import Hosts, finish_pair, wait_until_listening

#: The lessons of tests/released, with their own common/.
RELEASED = paths.PROGRAMS.parent / "released"


@dataclass(frozen=True)
class Contender:
    words: str
    #: Finds the figure in the client's stdout.
    figure: Callable[[str], float]
    cores: tuple[int, int] | None = None  #: of the server and the client

    def measure(self, hosts: Hosts) -> float:
        """Runs the server and the client, both on the first host."""
        host, words = hosts.server, shlex.split(self.words)
        pins = [["taskset", "-c", str(core)] for core in self.cores] if self.cores else [[], []]
        server = host.start([*pins[0], *words])
        wait_until_listening(host, server)
        result = finish_pair(server, host.start([*pins[1], *words, host.address]), 120)
        if not result.passed:
            raise LabError(f"`{self.words}` failed:\n{result}")
        return self.figure(result.client.stdout)


@dataclass(frozen=True)
class Case:
    title: str
    unit: str
    ours: Contender
    peer: Contender
    target: float  #: for ours / peer: an upper bound on a time, a lower bound on a rate

    def is_met(self, ratio: float) -> bool:
        return ratio <= self.target if self.unit == "us" else ratio >= self.target


@dataclass(frozen=True)
class Path:
    """What the stock programs have to be told, and the lessons find by themselves."""

    device: str
    port: int
    gid: int | None
    mtu: int

    def flags(self, gid_flag: str = "-g") -> str:
        gid = "" if self.gid is None else f" {gid_flag} {self.gid}"
        return f"-d {self.device} -i {self.port} -m {self.mtu}{gid}"


def field(name: str) -> Callable[[str], float]:
    return lambda stdout: float(json.loads(stdout)[name])


def match(pattern: str) -> Callable[[str], float]:
    def find(stdout: str) -> float:
        found = re.search(pattern, stdout, re.M)
        if not found or float(found[1]) == 0:
            raise LabError(f"no figure in this output:\n{stdout}")
        return float(found[1])
    return find


STOCK_TIME = match(r"= ([\d.]+) usec/iter")
#: The columns are bytes, iterations, peak and average. Its "MB" is 2^20 bytes.
PERFTEST_RATE = match(r"^\s*\d+\s+\d+\s+[\d.]+\s+([\d.]+)")


def cases(path: Path, scale: int) -> list[Case]:
    """`scale` multiplies the length of each run. 1 suits an emulated CPU."""
    def round_trip(title: str, count: int, cores: tuple[int, int], more: str, most: float) -> Case:
        flags = f"{path.flags()} -s 64 -n {count * scale}"
        return Case(title, "us",
                    Contender(f"pingpong {flags} --json", field("usec_per_iter"), cores),
                    Contender(f"ibv_rc_pingpong {flags} {more}", STOCK_TIME, cores), most)

    def stream(lesson: str, kib: int, depth: int) -> Case:
        flags = (f"{path.flags()} -s {kib}k -n {(4000 if kib == 4 else 500) * scale} "
                 f"--depth {depth} --json")
        return Case(f"{lesson} {kib} KiB, depth {depth}", "MiB/s",
                    Contender(f"{lesson} {flags}", field("mib_per_sec")),
                    Contender(f"{shlex.quote(str(RELEASED / lesson))} {flags}",
                              field("mib_per_sec")), 0.9)

    def checked(lesson: str) -> Case:
        words = f"{lesson} {path.flags()} -n {3000 * scale} --json"
        # Both sides are on one host, so they need not share facts through the lab's slow folder.
        return Case(f"verbcheck {lesson}", "us",
                    Contender(f"env -u VERBCHECK_SHARE verbcheck {words}", field("usec_per_iter")),
                    Contender(words, field("usec_per_iter")), 1.2)

    return [round_trip("pingpong 64 B, two cores", 5000, (0, 1), "", 1.15),
            round_trip("pingpong 64 B, one core", 2000, (0, 0), "-e", 1.0),
            *(stream(lesson, kib, depth) for lesson in ("read_loop", "write_notify")
              for kib, depth in ((4, 1), (4, 16), (64, 16))),
            *map(checked, ["pingpong", "read_loop", "write_notify"])]
