"""file_stream as a tool for copying. The files are in each guest's own memory."""
import json
import signal

import pytest
from crowds import rogue, shell
from lessons.harness import meet

from verbslab.lab.pair import LISTENING, finish_pair

SMALL_RING = "file_stream -s 1k --depth 4"


@pytest.fixture
def folder(lab):
    """On the server: a disk of 64 KiB, which holds the file `out`."""
    lab.server.check(["sh", "-c", "mkdir -p /tmp/disk && mount -t tmpfs -o size=64k none /tmp/disk"
                      " && printf before >/tmp/disk/out"])
    yield "/tmp/disk"
    lab.server.check(["umount", "-l", "/tmp/disk"])


def start(lab, server_script, client_script):
    server = shell(lab.server, server_script)
    assert server.wait_for(LISTENING), server.wait(0)
    return server, shell(lab.client, client_script.replace("HOST", lab.server.address))


def assert_untouched(lab, folder):
    assert lab.server.run(["sh", "-c", f"cd {folder}; ls -A; cat out"]).stdout == "out\nbefore"


@pytest.mark.parametrize("length", [0, 1, 4097])
def test_a_file_arrives_exactly(lab, folder, length):
    result = finish_pair(*start(
        lab, f"{SMALL_RING} --output {folder}/out >&2 && ls -A {folder} && md5sum <{folder}/out",
        f"head -c {length} /dev/urandom >/tmp/in && {SMALL_RING} --input /tmp/in HOST >&2"
        " && md5sum </tmp/in"))
    assert result.passed and result.server.stdout == f"out\n{result.client.stdout}", result


@pytest.mark.slow
def test_a_pipe_may_pause_for_longer_than_the_timeout(lab):
    result = finish_pair(*start(
        lab, "file_stream --timeout 1 --output -",
        "(printf one; sleep 3; printf two) | file_stream --timeout 1 --input - HOST"))
    assert result.passed and result.server.stdout == "onetwo", result


@pytest.mark.long
def test_200_megabytes_in_constant_memory(lab):
    result = finish_pair(*start(
        lab, "file_stream --json --output - | cksum",
        "head -c 200000000 /dev/urandom >/tmp/in && file_stream --json --input /tmp/in HOST >&2"
        " && cksum </tmp/in && rm /tmp/in"), 240)
    assert result.passed and result.server.stdout == result.client.stdout, result
    assert result.server.stdout.split()[1] == "200000000"
    for side in (result.server, result.client):
        assert json.loads(side.stderr.splitlines()[-1])["max_rss_kib"] < 10_000


def test_a_full_disk_fails_both_and_damages_nothing(lab, folder):
    server, client = meet(lab, ["file_stream", "--output", f"{folder}/out"],
                          ["file_stream", "-n", "2"])
    assert server.status == client.status == 1, (server, client)
    assert "No space left on device" in server.stderr
    assert_untouched(lab, folder)


@pytest.mark.slow
def test_an_unreadable_input_is_named(lab, folder):
    missing = lab.client.run(["file_stream", "--input", "/tmp/none", lab.server.address])
    assert missing.status == 1 and "cannot read /tmp/none: No such file" in missing.stderr
    server, client = meet(lab, ["file_stream", "--output", f"{folder}/out"],
                          ["file_stream", "--input", "/tmp"])
    assert server.status == client.status == 1 and "Is a directory" in client.stderr
    assert_untouched(lab, folder)


@pytest.mark.slow
@pytest.mark.parametrize("victim, how", [(1, signal.SIGKILL), (0, signal.SIGINT)],
                         ids=["client", "server"])
def test_an_end_in_mid_stream_leaves_no_partial_file(lab, folder, victim, how):
    sides = start(lab, f"exec file_stream --output {folder}/out",
                  "exec file_stream --input <(printf some; exec sleep 60 2>&-) HOST")
    lab.server.check(["sh", "-c", f"until grep -q some {folder}/out.*; do sleep 0.1; done"])
    sides[victim].signal(how)
    other = sides[1 - victim].wait(20)
    assert other.status == 1 and "the peer stopped early" in other.stderr, other
    sides[victim].wait()
    assert_untouched(lab, folder)


@pytest.mark.long
@pytest.mark.parametrize("role, old, new, complaint", [
    ("client", "htobe32(slot | last)", "htobe32(4000 | last)", "expected a WRITE to slot 0"),
    ("client", "    return post_write(slot, (uint32_t)length, 0);",
     "    *slot_at(slot) ^= 1;\n    return post_write(slot, (uint32_t)length, 0);",
     "the checksums differ"),
    ("server", "htobe32(credits)", "htobe32(credits + 100)", "credits, which its ring cannot"),
], ids=["slot", "data", "credits"])
def test_a_peers_numbers_are_checked(lab, role, old, new, complaint):
    programs = {"server": "file_stream", "client": "file_stream",
                role: rogue(lab, "file_stream", old, new)}
    server, client = meet(lab, *([program, "-s", "64", "-n", "40"]
                                 for program in programs.values()))
    assert server.status == client.status == 1
    assert complaint in (client if role == "server" else server).stderr
