"""Starts verbslab as a user does."""
import subprocess

from verbslab import paths

VERBSLAB = paths.TOOLS / "verbslab"


def verbslab(*words, **how):
    return subprocess.run([VERBSLAB, *words], text=True, capture_output=True, timeout=600,
                          **{"input": "", **how})
