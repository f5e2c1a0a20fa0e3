"""datagram under heavy loss, and the counts in message_rate's table."""
import re

import pytest
from crowds import crowd

from verbslab.lab.pair import run_pair


@pytest.mark.slow
def test_datagram_sends_again_and_counts_each_request_once(lab):
    lab.set_link(loss=10)
    (server, client), _ = crowd(lab, ["datagram", "-n", 200, "-r", 1, "--timeout", 40])
    assert server["iters"] == client["iters"] == 200
    assert client["repeats"] >= server["repeats"] > 0


def test_each_step_saves_the_calls_that_it_says(lab):
    result = run_pair(lab, ["message_rate", "-n", "161"])
    assert result.passed, result
    rows = re.findall(r"(?m)^[a-z ]+ \d+ +(\d+) +(\d+) +(\d+)$", result.client.stdout)
    *first, (posts, polls, completions) = [tuple(map(int, row)) for row in rows]
    assert first == [(161, 161, 161)] * 2 + [(161, 11, 11)] * 2 + [(11, 11, 11)]
    assert posts == completions == 11 >= polls


@pytest.mark.long
@pytest.mark.parametrize("flags", ["--depth 1 -n 3", "--depth 7 -n 50 -s 1", "--depth 1024 -n 1",
                                   "--depth 100 -n 333 -s 5000"])
def test_message_rate_with_odd_shapes(lab, flags):
    (server, _), output = crowd(lab, ["verbcheck", "--strict", "message_rate", *flags.split()])
    assert server["verified"] and "verbcheck: error" not in output
