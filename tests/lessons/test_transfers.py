"""The lessons pass, over the range of their options."""
import json
import subprocess

import pytest
from harness import SANITIZED, altered, each_lesson, meet, serve, verified

from verbslab import catalog, paths
from verbslab.lab.pair import run_pair


@each_lesson
@pytest.mark.parametrize("size", [1, 7, 128, 4097, 65536, 1 << 20])
def test_sizes(lab, lesson, size):
    count = 40 if size <= 4097 else 6
    server, _ = verified(lab, [lesson, "-s", size, "-n", count, "-r", 3])
    assert (server["size"], server["iters"]) == (size, count)
    assert server["bytes"] == size * count * (2 if lesson == "pingpong" else 1)


@each_lesson
def test_needs_no_flag(lab, lesson):
    server, client = verified(lab, [lesson], one_host=True)
    assert (client["iters"], client["size"], client["mtu"]) == (1000, 4096, 4096)
    assert client["usec_per_iter"] == pytest.approx(client["seconds"] * 1e3, rel=1e-3)
    assert client["mib_per_sec"] == pytest.approx(client["bytes"] / 2**20 / client["seconds"],
                                                  rel=1e-3)


@each_lesson
@pytest.mark.parametrize("one_host", [False, True])
def test_one_receive_and_always_sleeping(lab, lesson, one_host):
    assert verified(lab, [lesson, "-e", "-r", 1, "-n", 60], one_host=one_host)[0]["iters"] == 60


@each_lesson
def test_one_plain_command_builds_a_program_that_runs(lab, lesson):
    program = lab.scratch / f"plain_{lesson}"
    subprocess.run(["cc", catalog.lesson_file(lesson), *paths.SOURCE.glob("common/*.c"),
                    "-libverbs", "-o", program], check=True)
    assert "librdmacm" not in subprocess.check_output(["ldd", program], text=True)
    assert b"docs/" not in program.read_bytes()  # a copy of common/ has no manual beside it
    assert verified(lab, [f"/lab/{program.name}", "-n", 20])[0]["iters"] == 20


@pytest.mark.parametrize("lesson, reader", [
    ("pingpong", 0), ("pingpong", 1), ("read_loop", 0), ("write_notify", 1)])
def test_bytes_that_nobody_compared_are_not_called_verified(lab, lesson, reader):
    sides = [[lesson, "-n", "20"], [lesson, "-n", "20", "--json"]]
    sides[reader][0] = altered(lab, lesson, ("payload_check(", "(bool)("))
    server, client = meet(lab, *sides)
    assert "payload not verified" in server.stdout, server
    assert json.loads(client.stdout)["verified"] is False


def test_the_side_that_did_not_compare_says_who_did(lab):
    result = run_pair(lab, ["read_loop", "-n", "20"])
    assert "every byte verified\n" in result.server.stdout, result
    assert "every byte verified by the peer\n" in result.client.stdout, result


@pytest.mark.parametrize("side, attribute, hint", [
    (0, "max_rd_atomic", "max_rd_atomic is 0"), (1, "max_dest_rd_atomic", "max_dest_rd_atomic")])
def test_a_read_at_depth_0_names_the_attribute(lab, side, attribute, hint):
    sides = [["read_loop"], ["read_loop", "--timeout", "20"]]
    sides[side][0] = altered(lab, "read_loop", (f".{attribute} = (uint8_t)depth,", ""))
    server, _ = meet(lab, *sides)
    assert server.status == 1 and hint in server.stderr, server


def test_a_long_delay_names_the_flag_that_allows_it(lab):
    lab.set_link(delay=300)
    result = run_pair(lab, ["pingpong", "-n", "2", "--timeout", "20"])
    assert not result.passed and "long delay, raise --ack-timeout" in result.output, result
    verified(lab, ["pingpong", "-n", 2, "--timeout", 20, "--ack-timeout", 18])


@each_lesson
def test_a_single_message(lab, lesson):
    assert verified(lab, [lesson, "-n", 1])[0]["iters"] == 1


@pytest.mark.parametrize("depth", [1, 2, 5, 128])
def test_read_depths(lab, depth):
    argv = ["verbcheck", "--trace", f"/lab/depth{depth}-%h.jsonl", "read_loop", "--depth", depth,
            "-n", 2 * depth + 21, "-s", 512]
    for side in verified(lab, argv):
        assert side["depth"] == side["max_in_flight"] == depth
    events = map(json.loads, (lab.scratch / f"depth{depth}-server.jsonl").read_text().splitlines())
    assert max(event["sq_depth"] for event in events if event["event"] == "post") == depth


def test_the_devices_bound_the_read_depth(lab):
    limit = lab.server.check(["sh", "-c", "ibv_devinfo -v | grep max_qp_rd_atom"]).split()[1]
    server, _ = verified(lab, ["read_loop", "--depth", 1024, "-n", 300, "-s", 64])
    assert server["depth"] == server["max_in_flight"] == int(limit) < 1024


@pytest.mark.parametrize("depth", [1, 2, 5, 1024])
def test_ring_depths_with_a_slow_reader(lab, depth):
    count = 2 * depth + 21
    server, _ = verified(lab, ["write_notify", "--depth", depth, "-n", count, "-s", 256,
                               "--consumer-delay", 100], one_host=depth > 100)
    assert server["depth"] == depth
    assert server["send_queue"]["covered"] >= count  # the WRITEs are unsignaled


@each_lesson
def test_loss(lab, lesson):
    lab.set_link(loss=2)
    verified(lab, [lesson, "-n", 200, "-s", 3000, "-m", 1024, "--timeout", 20])
    for guest in lab.guests:
        assert "dropped 0," not in guest.check(["tc", "-s", "qdisc", "show", "dev", "eth0"])


@each_lesson
def test_sanitizers(lab, lesson):
    verified(lab, [SANITIZED / lesson, "-n", 100, "-s", 1001])


@each_lesson
def test_across_the_wrap_of_the_psn(lab, lesson):
    first = 2**24 - 50
    server = serve(lab, [lesson, "-n", "100", "-v", "--psn", str(first)])
    client = lab.client.run([lesson, "-v", "--psn", str(first), lab.server.address])
    assert (server.wait().status, client.status) == (0, 0), client
    assert client.stderr.count(f"first PSN {first:#x}") == 2


@each_lesson
def test_ipv6(lab, lesson):
    server = serve(lab, [lesson, "-n", "20"])
    client = lab.client.run([lesson, "-v", lab.server.address6])
    assert (server.wait().status, client.status) == (0, 0), client
    assert f"GID {lab.server.address6}" in client.stderr


def test_localhost(lab):
    server = serve(lab, ["pingpong", "-n", "5"])
    client = lab.server.run(["pingpong", "localhost"])
    assert (server.wait().status, client.status) == (0, 0), client


def test_100000_messages(lab):
    _, client = verified(lab, ["pingpong", "-n", 100000, "-s", 64], one_host=True, timeout=900)
    assert client["iters"] == 100000
    assert 0 < client["median_usec"] <= client["p99_usec"] <= client["max_usec"]


@each_lesson
def test_rdma_cm(lab, lesson):
    server = serve(lab, [lesson, "-n", "50", "-v"])
    client = lab.client.run([lesson, "--cm", lab.server.address])
    assert (server.wait().status, client.status) == (0, 0), client
    assert "rdma_cm has connected" in server.wait().stderr


def test_an_abort_accounts_for_every_request(lab):
    lab.set_link(delay=5)
    server, client = verified(lab, [SANITIZED / "write_notify", "--abort-after", 16, "-s", "256k"])
    assert server["aborted"] and client["aborted"]
    assert server["send_queue"]["posted"] == 2 * (16 + 16)
    assert server["send_queue"]["flushed"] > 0
