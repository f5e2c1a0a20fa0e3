"""Runs the C unit tests and a short, seeded spell of fuzzing."""
import subprocess

import pytest
from harness import BUILD

from verbslab import paths


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_units_and_properties(seed):
    done = subprocess.run([BUILD / "tests/units", str(seed)], text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]


def test_fuzzing(tmp_path):
    done = subprocess.run([BUILD / "tests/fuzz", "-seed=1", "-runs=300000", "-close_fd_mask=2",
                           f"-dict={paths.SOURCE}/tests/fuzz/handshake.dict", tmp_path],
                          cwd=tmp_path, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr[-3000:]
    # It got past the parser: only the agreement can tell these inputs apart.
    kept = [file.read_bytes() for file in tmp_path.iterdir()]
    assert sum(data.startswith(b"verbslab\0\1pingpong\0") for data in kept) > 3
