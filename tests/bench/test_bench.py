"""The benchmark's arithmetic and its command line. Speed itself is never tested."""
import sys

import pytest

from dev import bench, contenders, paired, sampling, slices
from verbslab.errors import LabError

REPORT = """
          20  [kernel.kallsyms]     [k] pv_native_safe_halt
          30  [kernel.kallsyms]     [k] finish_task_switch.isra.0
          60  [kernel.kallsyms]     [k] crc32_body
          20  [rdma_rxe]            [k] rxe_requester
           2  read_loop             [.] payload_check
           8  libverbcheck.so       [.] hook_poll_cq
          50  librxe-rdmav34.so     [.] 0x0000000000002ca0
          10  [vdso]                [.] 0x0000000000000931
"""


def test_a_slow_spell_that_a_pair_shares_cancels_out():
    assert paired.ratio([11, 22, 22], [10, 20, 10]).median == pytest.approx(1.1)


@pytest.mark.parametrize("pairs, bounds", [
    (5, None), (6, (1, 6)), (9, (2, 8)), (15, (4, 12)), (31, (10, 22))])
def test_the_bounds_are_the_ranks_of_the_sign_test(pairs, bounds):
    assert paired.ratio(range(pairs, 0, -1), [1] * pairs).bounds == bounds


def test_each_sample_goes_to_one_part():
    assert sampling.shares(REPORT) == {"idle": 10, "scheduler": 15, "other kernel": 40,
                                       "payload": 1, "verbcheck": 4, "other user": 30}


def test_an_empty_profile_is_an_error():
    with pytest.raises(LabError, match="no samples"):
        sampling.shares("")


@pytest.mark.parametrize("pattern, complaint", [
    ("(", "is no regular expression"), ("ping-pong", "no case matches")])
def test_a_bad_choice_of_cases_is_refused(pattern, complaint, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["bench", "--only", pattern])
    with pytest.raises(SystemExit):
        bench.main()
    assert complaint in capsys.readouterr().err


def endless(title):
    return next(case for case in contenders.cases(bench.LAB_PATH, bench.ENDLESS)
                if case.title == title)


def test_slices_are_averaged_for_each_contender():
    assert slices.mean_rates("10 100\n30 0\n") == (20, 50)


@pytest.mark.parametrize("title, ratio", [
    ("verbcheck pingpong", "2.00"), ("read_loop 4 KiB, depth 1", "0.50")])
def test_half_the_packets_is_twice_the_time_or_half_the_rate(title, ratio, monkeypatch, capsys):
    monkeypatch.setattr(slices, "measure", lambda hosts, case: (500, 1000))
    assert not bench._compare(None, endless(title), 2, sliced=True)
    assert f"| {ratio} |" in capsys.readouterr().out


def test_slices_see_both_contenders_send_and_leave_neither_behind(lab):
    assert all(slices.measure(lab, endless("pingpong 64 B, two cores")))
    assert "pingpong" not in lab.server.run(["sh", "-c", "cat /proc/[0-9]*/comm"]).stdout


def test_slicing_a_run_that_ends_is_an_error(lab):
    case = endless("verbcheck pingpong")
    short = contenders.Contender("pingpong -n 1", float)
    with pytest.raises(LabError, match="ended too soon"):
        slices.measure(lab, contenders.Case(case.title, case.unit, short, case.peer, case.target))
