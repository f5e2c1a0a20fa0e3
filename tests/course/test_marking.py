"""Every exercise, false repairs and unusual true ones, each marked in full."""
import contextlib
import os
import re
import signal
import subprocess
import sys
import threading

import pytest

from students import NAMES, after_includes, hand_in, lesson_of, program, replaced, sleeping_before
from verbslab import catalog, paths
from verbslab.course import marks, sandbox, trials
from verbslab.course.grader import Grader

pytestmark = pytest.mark.slow
RELEASED = paths.SOURCE / "tests/released"


@pytest.fixture(scope="module")
def grader():
    with contextlib.closing(Grader([])) as grader:
        yield grader


@pytest.fixture
def mark(grader, tmp_path):
    def hand_in_and_mark(name, change=lambda source: source):
        found = grader.mark(hand_in(tmp_path / "work", name, change), seed=399387070)
        print(marks.as_text(found, sys.stdout))
        return found
    return hand_in_and_mark


def test_a_dead_guest_fails_one_submission_and_is_replaced(grader, mark, monkeypatch, tmp_path):
    start = sandbox.Sandbox.start_student

    def start_and_lose_the_guest(self, *args):
        threading.Timer(0, os.kill, [self.lab.client.process.pid, signal.SIGKILL]).start()
        return start(self, *args)

    with monkeypatch.context() as patch:
        patch.setattr(sandbox.Sandbox, "start_student", start_and_lose_the_guest)
        assert "the lab broke down" in mark("pingpong_broken", program("pause();")).problem
    following = grader.mark(hand_in(tmp_path / "next", "pingpong_broken", program("return 7;")), 1)
    assert following.problem == "it exited with status 7"


@pytest.mark.parametrize("name", [
    pytest.param(name, marks=[pytest.mark.long] * (catalog.find(name).lesson in catalog.ADVANCED))
    for name in NAMES])
def test_untouched_it_fails_by_its_own_bug(mark, name):
    broken, found = catalog.find(name), mark(name)
    assert (found.result, found.checks[0].result) == ("fail", "pass")
    said = "\n".join([found.problem, *found.output])
    assert f"{broken.rule}: " in said or re.search(broken.expect["rxe"], said)


def inline_notices(source):
    source = replaced(source, r"= IBV_SEND_SIGNALED,\n", "= IBV_SEND_SIGNALED | IBV_SEND_INLINE,\n")
    return replaced(source, r"\.send_queue = ", ".inline_bytes = 16, .send_queue = ")


def released_lesson(name):
    return lambda _: (RELEASED / name / f"{name}.c").read_text()


#: Repairs that look nothing like the lesson. Every other exercise gets the lesson itself.
OTHER_REPAIRS = {
    "pingpong_lost_wakeup": lambda source: replaced(
        source, r"if \(!connection_sleep",
        "if ((count = ibv_poll_cq(c.cq, 1, wc)))\nbreak;\n\\g<0>"),
    "read_loop_stale_wc": after_includes("""
        #include <unistd.h>
        static int poll_until_there(struct ibv_cq *cq, int most, struct ibv_wc *wc)
        {
            int count;
            while ((count = ibv_poll_cq(cq, most, wc)) == 0)
                usleep(100);
            return count;
        }
        #define ibv_poll_cq poll_until_there"""),
    "write_notify_early_reuse": inline_notices,
    "write_notify_error_opcode": lambda source: replaced(
        source, r"wc->opcode == IBV_WC_RECV", "wc->wr_id >> 63"),
    "read_loop_too_deep": released_lesson("read_loop"),
    "write_notify_shared_wr_id": released_lesson("write_notify"),
}


@pytest.mark.parametrize("name", [
    name if name in OTHER_REPAIRS or name.removesuffix("_broken") in catalog.LESSONS
    else pytest.param(name, marks=pytest.mark.long) for name in NAMES])
def test_repaired_it_passes(mark, name):
    assert mark(name, OTHER_REPAIRS.get(name, lambda _: lesson_of(name))).result == "pass"


FALSE_REPAIRS = {
    "a sleep longer than the reader's": (
        "write_notify_broken", sleeping_before("ibv_post_send", 40),
        "recv-starved|RNR|overwritten"),
    "a sleep before the poll": (
        "read_loop_stale_wc", sleeping_before("ibv_poll_cq", 50), "wrong data|failed"),
    "a sleep before the abort": (
        "write_notify_shared_wr_id", sleeping_before("connection_stop", 2000), "wr.id"),
    "a longer queue": (
        "pingpong_broken",
        lambda source: replaced(source, r"c\.run\.rx_depth", "1000"), "outstanding in one"),
    "a depth that suits only the task": (
        "read_loop_too_deep",
        lambda source: re.sub(r"(max_(dest_)?rd_atomic) = .*", r"\1 = 16,", source), "read-depth"),
    "the released exercise, untouched": (
        "read_loop_too_deep",
        lambda _: subprocess.check_output(
            ["awk", "-f", paths.SOURCE / "tools/apply-patch.awk",
             "read_loop/mistakes/too_deep.patch", "read_loop/read_loop.c"], cwd=RELEASED),
        "read-depth"),
}


@pytest.mark.parametrize("case", FALSE_REPAIRS)
def test_a_false_repair_fails(mark, case):
    name, change, problem = FALSE_REPAIRS[case]
    found = mark(name, change)
    assert (found.result, found.checks[0].result) == ("fail", "pass")
    assert re.search(problem, found.problem)


def test_a_program_that_hangs_is_stopped(mark, monkeypatch):
    monkeypatch.setattr(trials, "PATIENCE", 2)
    found = mark("pingpong_broken", program("signal(SIGTERM, SIG_IGN); for (;;) pause();"))
    assert (found.result, found.problem) == ("fail", "it hung, and was stopped")


UNWELCOME = {
    "fills the shared folder": (
        program('for (;;) { char name[] = "/ground/XXXXXX"; close(mkstemp(name)); }'),
        "files of its own"),
    "includes a file with no end": (lambda _: '#include "/dev/zero"\n', "compile"),
}


@pytest.mark.parametrize("case", UNWELCOME)
def test_an_unwelcome_submission_is_stopped(mark, case):
    change, problem = UNWELCOME[case]
    found = mark("pingpong_broken", change)
    assert found.result == "fail" and re.search(problem, found.problem)
