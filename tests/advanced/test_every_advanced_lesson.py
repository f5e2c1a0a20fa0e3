"""What holds for each lesson in advanced/. tests/lessons runs their twins."""
import subprocess

import pytest
from crowds import SEVERAL_CLIENTS, crowd
from lessons.harness import SANITIZED, meet

from verbslab import catalog, paths
from verbslab.course import project

each_lesson = pytest.mark.parametrize("lesson", catalog.ADVANCED)


def short_run(lab, lesson, *program):
    clients = 2 if lesson in SEVERAL_CLIENTS else 1
    size = ["-s", "4k"] if lesson == "file_stream" else []
    (server, *others), output = crowd(lab, [*program, "-n", 50, *size], clients)
    assert server["iters"] == 50 * clients and [side["iters"] for side in others] == [50] * clients
    assert server["verified"] or all(side["verified"] for side in others)
    return output


@each_lesson
def test_strict_verbcheck_has_nothing_to_say(lab, lesson):
    output = short_run(lab, lesson, "verbcheck", "--strict", lesson)
    assert "verbcheck: summary" in output
    assert "verbcheck: error" not in output and "verbcheck: warning" not in output, output


@pytest.mark.slow
@each_lesson
def test_clean_under_the_sanitizers_with_loss(lab, lesson):
    lab.set_link(loss=2)
    assert "Sanitizer" not in short_run(lab, lesson, SANITIZED / lesson)


@pytest.mark.long
@pytest.mark.lab(kernel="6.12")
@each_lesson
def test_strict_with_loss_on_the_other_kernel(lab, lesson):
    lab.set_link(loss=2)
    output = short_run(lab, lesson, "verbcheck", "--strict", lesson)
    assert "verbcheck: error" not in output and "verbcheck: warning" not in output, output


@pytest.mark.parametrize("server, client, complaint", [
    ("file_stream", "message_rate", "the peer does not run"),
    ("kv_store -s 64", "kv_store -s 65", "the two sides differ: -s is 6"),
    ("datagram -s 2k -m 1024", "datagram -s 2k", "-s 2048 is more than one packet"),
])
def test_both_sides_name_a_disagreement(lab, server, client, complaint):
    for side in meet(lab, server.split(), client.split()):
        assert side.status == 1 and complaint in side.stderr, side


@pytest.mark.long
@pytest.mark.lab(device="siw")
@pytest.mark.parametrize("lesson, reason", [
    ("file_stream", "has no immediate data"), ("atomics", "has no atomics"),
    ("datagram", "has no datagrams"), ("many_clients", "only rdma_cm can connect"),
    ("message_rate", "only rdma_cm can connect"), ("kv_store", "only rdma_cm can connect")])
def test_says_why_it_cannot_run_on_iwarp(lab, lesson, reason):
    result = lab.server.run([lesson])
    assert result.status == 1 and reason in result.stderr


@pytest.mark.parametrize("command, complaint", [
    ("file_stream --input x", "--input is for the client"),
    ("file_stream --output x host", "--output for the server"),
    ("file_stream -s 7", "needs at least 8 bytes"),
    ("file_stream --clients 2", "has no meaning"),
    ("atomics -s 8", "has no meaning"),
    ("atomics --clients 0", "not a whole number from 1"),
    ("cm_echo -g 1", "has no meaning"),
    ("datagram --cm", "has no meaning"),
])
def test_a_wrong_call_is_named(command, complaint):
    program, *words = command.split()
    done = subprocess.run([paths.PROGRAMS / program, *words], capture_output=True, text=True)
    assert done.returncode == 2 and complaint in done.stderr


@pytest.mark.slow
def test_a_project_from_a_lesson_on_rdma_cm_builds(tmp_path):
    project.write(tmp_path, project.files("cm_echo", catalog.lesson_file("cm_echo").read_text()))
    subprocess.run(["make", "-sj2", "CFLAGS=-Wall -Wextra -Werror"], cwd=tmp_path, check=True)
    assert "--clients" in subprocess.check_output([tmp_path / "cm_echo", "-h"], text=True)
