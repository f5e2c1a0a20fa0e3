"""The core, and the program of `verbslab new core`, on the lab's device."""
import re
import shutil
import signal

import pytest

from core_builds import HERE, new, passed_every_case, quietly, sanitized
from verbslab.course import project
from verbslab.lab.pair import LISTENING, run_pair


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    new("core", folder)
    quietly("make", "-j2", cwd=folder)
    sanitized(folder / "checked_echo", project.STARTER)
    sanitized(folder / "real_device", HERE / "real_device.c")
    sanitized(folder / "crowd", HERE / "crowd.c", "thread")
    return folder


@pytest.fixture(autouse=True)
def programs(lab, built):
    if not (lab.scratch / "core").exists():
        shutil.copytree(built, lab.scratch / "core")


def serve(lab, *words):
    server = lab.server.start(["/lab/core/checked_echo", *words])
    assert server.wait_for(LISTENING), server.wait(0)
    return server


def test_a_new_project_runs_with_no_flag(lab):
    result = run_pair(lab, ["/lab/core/rdma_echo"])
    assert result.passed and "1000 messages of 64 bytes" in result.client.stdout, result


def test_large_messages_survive_loss_over_ipv6(lab):
    server = serve(lab)
    lab.set_link(loss=1)
    client = lab.client.run(["/lab/core/checked_echo", "-s", "20001", "-n", "8", "-d", "rxe0",
                             lab.server.address6])
    assert client.status == 0 and "8 messages of 20001 bytes" in client.stdout, client
    assert server.wait().status == 0, server.wait()


@pytest.mark.parametrize("kernel", [
    "6.1", pytest.param("6.12", marks=[pytest.mark.lab(kernel="6.12"), pytest.mark.slow])])
def test_each_call_on_soft_roce(lab, kernel):
    result = lab.server.run(["/lab/core/real_device"],
                            env={} if kernel == "6.1" else {"AWAIT_LAST_WQE": "1"})
    assert result.status == 0 and passed_every_case(HERE / "real_device.c", result.stdout), \
        result.output


@pytest.mark.parametrize("idle", [1, pytest.param(60, marks=pytest.mark.slow)])
def test_eight_clients_at_once_among_bad_ones_and_then_idle(lab, idle):
    """The server is under AddressSanitizer, and the clients' threads under ThreadSanitizer."""
    server = serve(lab, "-p", "7000", "--clients", "13")
    crowd = lab.client.run(["/lab/core/crowd", lab.server.address, "7000", str(idle)],
                           timeout=idle + 60)
    served = server.wait(20)
    assert (crowd.status, crowd.stderr) == (0, ""), crowd.output + served.output
    log = re.findall(r"client \d+ (\w+)", served.stdout)
    assert log[:14] == ["failed"] * 3 + ["connected", "failed"] + ["connected"] * 9
    assert sorted(log[14:]) == ["failed"] + ["finished"] * 8
    assert served.stderr.count("refused a client") == 3 and "receive failed" in served.stderr
    assert served.status == 1 and "Sanitizer" not in served.stderr, served.output


def test_a_killed_peer_is_reported_and_the_server_goes_on(lab):
    server = serve(lab, "--clients", "0")
    endless = ["/lab/core/rdma_echo", "-n", "1000000000", lab.server.address]
    first = lab.client.start(endless)
    assert server.wait_for("client 1 connected"), server.wait(0)
    first.signal(signal.SIGKILL)
    assert server.wait_for("client 1 failed", 10), server.wait(0)
    second = lab.client.start(endless)
    assert server.wait_for("client 2 connected"), server.wait(0)
    server.signal(signal.SIGKILL)
    result = second.wait(10)
    assert result.status == 1 and "the peer has" in result.stderr, result
