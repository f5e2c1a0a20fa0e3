"""Whatever becomes of the peer, and whenever: status 1, and a word on what was awaited."""
import signal
import time
from pathlib import Path

import pytest
from harness import SANITIZED, compile_for, each_lesson, serve

from verbslab import catalog

#: The first byte of the TCP message that ends each stage. See docs/protocol.md.
STAGES = {"hello": ord("v"), "address": 1, "ready": 2, "transfer": None, "done": 4, "clean": 5}
TIMEOUT = 3
#: Only there to tell a hang from an end.
PATIENCE = TIMEOUT + 12


@pytest.fixture
def halt(lab):
    return compile_for(lab, "halt.so", Path(__file__).with_name("halt.c").read_text(), "-shared",
                       "-fPIC")


def reach(lab, halt, lesson, stage, victim, port=18515):
    """Returns the two jobs once the victim stands stopped at that stage."""
    argv = [lesson, "-v", "-p", str(port), "--timeout", str(TIMEOUT), "-s", "64", "-r", "4",
            "-n", "1000000000" if stage == "transfer" else "5"]
    env = {victim: {"LD_PRELOAD": halt, "HALT_BEFORE": str(STAGES[stage])} if STAGES[stage] else {}}
    jobs = {"server": serve(lab, argv, env=env.get("server")),
            "client": lab.client.start([*argv, lab.server.address], env=env.get("client"))}
    if stage == "transfer":
        assert all(job.wait_for("is in RTS") for job in jobs.values())
        time.sleep(0.1)
        jobs[victim].signal(signal.SIGSTOP)
    else:
        assert jobs[victim].wait_for("halting"), jobs[victim].wait(0)
    return jobs.pop(victim), *jobs.values()


def assert_gave_up(job, case):
    result = job.wait(PATIENCE)
    assert (result.status, result.stdout) == (1, ""), (case, result)
    assert "waiting for" in result.stderr.replace("waiting for a client on", ""), (case, result)


@each_lesson
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "stopped"])
def test_peer_killed_or_stopped_at_each_stage(lab, halt, lesson, killed):
    survivors = {}  # each on a port of its own, so that their timeouts run side by side
    for port, case in enumerate([(s, v) for s in STAGES for v in ("server", "client")], 20000):
        victim, survivors[case] = reach(lab, halt, lesson, *case, port)
        if killed:
            victim.signal(signal.SIGKILL)
    for case, survivor in survivors.items():
        assert_gave_up(survivor, case)


@pytest.mark.parametrize("lesson, stage", [  # the other stages are the harness's, and so alike
    pytest.param(lesson, stage, marks=[] if stage == "transfer" else
                 pytest.mark.slow if lesson == "pingpong" else pytest.mark.long)
    for lesson in catalog.LESSONS for stage in STAGES])
def test_link_cut(lab, halt, lesson, stage):
    client, server = reach(lab, halt, lesson, stage, "client")
    lab.set_link(loss=100)
    while not client.ended(0.2) and not server.ended():  # "halting" comes just before the stop
        client.signal(signal.SIGCONT)
    client.signal(signal.SIGCONT)
    assert_gave_up(server, stage)
    if stage != "clean":  # by then the client may have heard all that it needs
        assert_gave_up(client, stage)


@each_lesson
@pytest.mark.parametrize("victim", ["server", "client"])
def test_ctrl_c_drains_frees_and_tells_the_peer(lab, lesson, victim):
    programs = {"server": lesson, "client": lesson, victim: SANITIZED / lesson}
    flags = ["-v", "-n", "1000000000", "--timeout", "60"]
    jobs = {"server": serve(lab, [programs["server"], *flags]),
            "client": lab.client.start([programs["client"], *flags, lab.server.address])}
    assert all(job.wait_for("is in RTS") for job in jobs.values())
    jobs[victim].signal(signal.SIGINT)
    own, peer = jobs.pop(victim).wait(30), jobs.popitem()[1].wait(30)
    assert (own.status, peer.status) == (1, 1), (own, peer)
    assert "interrupted while waiting" in own.stderr and "is in ERR" in own.stderr
    assert "Sanitizer" not in own.stderr and "failed" not in own.stderr
    assert "It says: interrupted" in peer.stderr
