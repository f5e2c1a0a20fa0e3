"""What can go wrong before the first message: options, devices, limits and strangers."""
import re

import pytest
from harness import built_on_common, each_lesson, meet, serve, verified

from verbslab import catalog
from verbslab.lab.pair import run_pair


@each_lesson
def test_a_client_that_starts_first_retries(lab, lesson):
    client = lab.client.start([lesson, "-n", "5", "--timeout", "30", lab.server.address])
    assert client.wait_for("retrying for up to 30 s")
    assert (lab.server.run([lesson]).status, client.wait().status) == (0, 0)


@each_lesson
def test_a_client_without_a_server_gives_up(lab, lesson):
    result = lab.client.run([lesson, "--timeout", "0.2", lab.server.address])
    assert result.status == 1 and "timed out while waiting for a server" in result.stderr


@each_lesson
@pytest.mark.parametrize("flag", ["-s", "-n"])
def test_a_difference_in_meaning_stops_both(lab, lesson, flag):
    server, client = meet(lab, [lesson, flag, "64"], [lesson, flag, "65"])
    assert (server.status, client.status) == (1, 1)
    assert f"{flag} is 64 here and 65 at the peer" in server.stderr
    assert f"{flag} is 65 here and 64 at the peer" in client.stderr


def test_an_abort_beyond_the_peers_count_stops_both(lab):
    for side in meet(lab, ["write_notify", "-n", "20"], ["write_notify", "--abort-after", "50"]):
        assert side.status == 1 and "--abort-after 50 is not less than -n 20" in side.stderr, side


@each_lesson
def test_other_differences_are_settled(lab, lesson):
    for side in meet(lab, [lesson, "-m", "512", "-s", "4k"], [lesson, "-m", "2048", "-n", "7"]):
        assert side.status == 0, side
        assert "both use 512" in side.stderr and "both sides use -n 7" in side.stderr
        assert re.search("ok, 7 .* of 4096 bytes", side.stdout)


@each_lesson
def test_two_different_lessons(lab, lesson):
    other = catalog.LESSONS[catalog.LESSONS.index(lesson) - 1]
    server, client = meet(lab, [lesson], [other])
    assert (server.status, client.status) == (1, 1)
    assert f"this is {lesson}, but the peer runs {other}" in server.stderr
    assert f"this is {other}, but the peer runs {lesson}" in client.stderr


@each_lesson
@pytest.mark.parametrize("words, cause, choices", [
    ("-d mlx9", "no RDMA device has the name", "rxe0 port 1"),
    ("-i 2", "no port has the number", "rxe0 port 1"),
    ("-g 77", "no GID has the index", "GID 1: ::ffff:10.0.0.1"),
    ("-r 16000000", "more than a queue of rxe0 holds", "Choose from 1 to"),
    ("-s 1G", "more than rxe0 carries", "Choose from 1 to"),
])
def test_what_the_device_lacks(lab, lesson, words, cause, choices):
    result = lab.server.run([lesson, *words.split()])
    assert result.status == 1 and cause in result.stderr and choices in result.stderr, result


def test_the_advised_number_of_receives_works(lab):
    most = re.search(r"from 1 to (\d+)", lab.server.run(["pingpong", "-r", "16000000"]).stderr)[1]
    _, client = verified(lab, ["pingpong", "-r", most, "-s", 8, "-n", 3, "--timeout", 60])
    assert client["recv_queue"]["posted"] == int(most) + 3


@each_lesson
def test_port_down(lab, lesson, spare_device):
    result = lab.server.run([lesson, "-d", spare_device])
    assert result.status == 1 and "no usable RDMA port is active" in result.stderr
    assert re.search(f"{spare_device} port 1: down", result.stderr)
    assert re.search("rxe0 port 1: active", result.stderr)


def test_a_port_that_is_down_is_passed_over(lab, spare_device):
    assert verified(lab, ["pingpong", "-n", 3])[0]["iters"] == 3


@each_lesson
def test_no_device(lab, lesson):
    hidden = f"mount -t tmpfs none /dev/infiniband && exec {lesson}"
    result = lab.server.run(["unshare", "-m", "--propagation", "unchanged", "sh", "-c", hidden])
    assert result.status == 1 and "no RDMA device" in result.stderr, result
    assert f"verbslab pair {lesson}" in result.stderr


@each_lesson
def test_too_little_locked_memory(lab, lesson):
    server = serve(lab, ["prlimit", "--memlock=262144", "setpriv", "--reuid=1000", lesson,
                         "-s", "64k", "-r", "16"])
    client = lab.client.run([lesson, lab.server.address])
    found = re.search(r"need up to (\d+) KiB of locked memory, and `ulimit -l` is 256 KiB",
                      server.wait().stderr)
    assert found and 16 * 64 <= int(found[1]) < 18 * 64, server.wait()
    assert (server.wait().status, client.status) == (1, 1)
    assert "locked memory" in client.stderr


@each_lesson
def test_the_defaults_fit_an_ordinary_users_limit(lab, lesson):
    user = ["prlimit", f"--memlock={8 << 20}", "setpriv", "--reuid=1000"]
    assert verified(lab, [*user, lesson, "-n", 3], one_host=True)[0]["iters"] == 3


def test_more_memory_than_the_machine_has(lab):
    result = run_pair(lab, ["pingpong", "-s", "8M", "-r", "1000"])
    assert (result.server.status, result.client.status) == (1, 1)
    assert "cannot allocate 8008 MiB" in result.server.stderr


def test_freed_memory_can_be_allocated_again(lab):
    program = built_on_common(lab, """#include <stdlib.h>
        #include "memory.h"
        int main(void)
        {
            for (int i = 0; i < 20; i++) {
                void *memory = memory_alloc(40 << 20);
                if (!memory)
                    return 1;
                free(memory);
            }
        }""")
    result = lab.server.run([program])
    assert result.status == 0, result


@each_lesson
def test_tcp_port_in_use(lab, lesson):
    serve(lab, [lesson, "-p", "4321"])
    result = lab.server.run([lesson, "-p", "4321"])
    assert result.status == 1 and re.search("TCP port 4321 .*in use", result.stderr)


@each_lesson
def test_junk_and_idlers_do_not_keep_the_client_out(lab, lesson):
    server = serve(lab, [lesson, "-n", "5"])
    port = f"/dev/tcp/{lab.server.address}/18515"
    lab.client.start(["bash", "-c", f"exec 3<>{port} 4<>{port} 5<>{port}; printf verbs >&4; "
                      "echo 'GET / HTTP/1.0' >&5; read -r <&3"])
    assert server.wait_for("something other than a valid hello")
    client = lab.client.run([lesson, lab.server.address])
    assert (server.wait().status, client.status) == (0, 0)
    assert server.wait().stderr.count(f"dropped a connection from {lab.client.address}") == 1
