"""Runs a server and a client against each other."""
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from .job import Argv, Host, Job, Result, Sink

#: What a lesson's server says once it listens.
LISTENING = "waiting for a client"
#: How long one side may run on after the other has ended.
GRACE_SECONDS = 15
#: The result of a client whose server had ended before it could start.
NOT_STARTED = Result(1, "", "")


class Hosts(Protocol):
    @property
    def server(self) -> Host: ...

    @property
    def client(self) -> Host: ...

    def set_link(self, loss: float = 0, delay: float = 0) -> None: ...


@dataclass(frozen=True)
class PairResult:
    server: Result
    client: Result

    @property
    def passed(self) -> bool:
        return self.server.status == 0 and self.client.status == 0

    @property
    def output(self) -> str:
        return self.server.output + self.client.output

    def __str__(self) -> str:
        return (f"server (status {self.server.status}):\n{self.server.output}"
                f"client (status {self.client.status}):\n{self.client.output}")


def _listens(host: Host) -> bool:
    """Whether anything on a guest listens, on TCP or through rdma_cm."""
    probe = "ss -Hltn | grep -q . || rdma resource show cm_id | grep -q LISTEN"
    return host.run(["sh", "-c", probe]).status == 0


def wait_until_listening(host: Host, server: Job) -> None:
    """Stock clients do not retry. A server that shows no sign gets its client after 10 s."""
    deadline = time.monotonic() + 10
    while not server.wait_for(LISTENING, 0.7) and not server.ended():
        if time.monotonic() > deadline or _listens(host):
            return


def finish_pair(server: Job, client: Job, timeout: float | None = 60) -> PairResult:
    """Waits for both. Once one has ended, the other gets a while to follow."""
    start = time.monotonic()

    def left() -> float:
        return float("inf") if timeout is None else max(0, start + timeout - time.monotonic())

    while left() > 0 and not (client.ended(0.05) or server.ended()):
        pass
    grace = min(GRACE_SECONDS, left())
    return PairResult(server.wait(grace), client.wait(grace))


def run_pair(lab: Hosts, argv: Argv, one_host: bool = False, server_args: Argv = (),
             client_args: Argv = (), timeout: float | None = 60,
             env: Mapping[str, str] | None = None,
             sinks: Callable[[str], Sink] | None = None) -> PairResult:
    """The client gets the server's address as its last argument, or in place of `{server}`."""
    def start(host: Host, role: str, words: Argv) -> Job:
        jobs.append(host.start(words, env=env, sink=sinks(role) if sinks else None))
        return jobs[-1]

    jobs: list[Job] = []
    words = [str(word) for word in [*argv, *client_args]]
    if not any("{server}" in word for word in words):
        words.append("{server}")
    try:
        server = start(lab.server, "server", [*argv, *server_args])
        wait_until_listening(lab.server, server)
        if server.ended():
            return PairResult(server.wait(), NOT_STARTED)
        client = start(lab.server if one_host else lab.client, "client",
                       [word.replace("{server}", lab.server.address) for word in words])
        return finish_pair(server, client, timeout)
    finally:
        for job in jobs:
            job.signal(signal.SIGKILL)
