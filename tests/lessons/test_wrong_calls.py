"""A wrong call ends with status 2 before any device is opened, so these need none."""
import subprocess

import pytest
from harness import each_lesson

from verbslab import paths


def call(lesson, words):
    return subprocess.run([paths.PROGRAMS / lesson, *words.split(" ")], text=True,
                          capture_output=True, timeout=30)


@each_lesson
@pytest.mark.parametrize("words, flag, limits", [
    ("-s 0", "-s", "1 to 1073741824"),
    ("-s abc", "-s", "1 to 1073741824"),
    ("-s 4x", "-s", "1 to 1073741824"),
    ("-s ", "-s", "1 to 1073741824"),
    ("-s 99999G", "-s", "1 to 1073741824"),
    ("-s 18446744073709551617", "-s", "1 to 1073741824"),
    ("-n -1", "-n", "1 to 1000000000000"),
    ("-n 1.5", "-n", "1 to 1000000000000"),
    ("-r 0", "-r", "1 to 16777216"),
    ("-m 1000", "-m", "256, 512, 1024, 2048 and 4096"),
    ("-p 70000", "-p", "1 to 65535"),
    ("--timeout nan", "--timeout", "0.1 to 86400"),
    ("--no-such-flag", "--no-such-flag", "-h"),
    ("one two", "'two'", "one HOST at most"),
])
def test_names_the_flag_and_its_range(lesson, words, flag, limits):
    done = call(lesson, words)
    assert (done.returncode, done.stdout) == (2, "")
    assert flag in done.stderr and limits in done.stderr


def test_another_lessons_flag_is_refused():
    done = call("pingpong", "--depth 4")
    assert done.returncode == 2 and "--depth has no meaning in pingpong" in done.stderr


@each_lesson
def test_help(lesson):
    done = call(lesson, "-h")
    assert (done.returncode, done.stderr) == (0, "")
    assert "--timeout" in done.stdout and ("--depth" in done.stdout) == (lesson != "pingpong")
