"""hello needs nothing of ours, and no flag."""
import shutil
import signal
import subprocess

import pytest
from harness import SANITIZED, serve

from verbslab import catalog, paths
from verbslab.lab.pair import run_pair


def assert_greeted(result):
    assert result.passed, result
    assert result.server.stdout == "received 21 bytes: hello from the client\n"
    assert result.client.stdout == "received 21 bytes: hello from the server\n"


@pytest.mark.parametrize("one_host", [False, True])
def test_it_builds_alone_and_runs(lab, tmp_path, one_host):
    shutil.copy(catalog.lesson_file("hello"), tmp_path)
    subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", "hello.c", "-libverbs", "-o",
                    lab.scratch / f"alone{one_host}"], cwd=tmp_path, check=True)
    assert_greeted(run_pair(lab, [f"/lab/alone{one_host}"], one_host))


def test_it_is_clean_under_verbcheck_and_the_sanitizers(lab):
    assert_greeted(run_pair(lab, [SANITIZED / "hello"]))
    assert_greeted(run_pair(lab, ["verbcheck", "--strict", "--error-exitcode=3", "hello"]))


def test_a_port_that_is_down_is_passed_over(lab, spare_device):
    assert_greeted(run_pair(lab, ["hello"]))


def test_a_client_without_a_server_says_what_to_do(lab):
    result = lab.client.run(["hello", lab.server.address])
    assert result.status == 1 and "start it first" in result.stderr


@pytest.mark.parametrize("fate", [signal.SIGKILL, pytest.param(signal.SIGSTOP,
                                                               marks=pytest.mark.slow)])
def test_a_peer_that_is_lost_ends_the_run(lab, fate):
    server = serve(lab, ["hello"])
    server.signal(signal.SIGSTOP)
    client = lab.client.start(["hello", lab.server.address])
    lab.server.check(["sh", "-c", "until grep -q ':4854 .* 01 ' /proc/net/tcp; do :; done"])
    server.signal(fate)
    result = client.wait(30)
    assert result.status == 1 and "the peer has gone, or does not answer" in result.stderr


@pytest.mark.parametrize("words", [["-h"], ["one", "two"]])
def test_a_wrong_call(words):
    done = subprocess.run([paths.PROGRAMS / "hello", *words], text=True, capture_output=True)
    assert (done.returncode, done.stdout) == (2, "") and "HOST" in done.stderr
