"""The benchmark's arithmetic and its command line. Speed itself is never tested."""
import sys

import pytest

from checks import bench, paired, sampling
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
