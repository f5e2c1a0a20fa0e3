"""Calls in verbcheck go one way: down its folders, and in no circle of files."""
import graphlib
import subprocess

from checked import BUILT
from verbslab import paths

#: A folder may use those after it.
LAYERS = ["hooks", "strict", "rules", "peer", "output", "model", "base"]
SOURCES = paths.SOURCE / "tools/verbcheck"


def symbols(file, which):
    built = BUILT.parent.parent / "obj/verbcheck" / file.with_suffix(".o")
    listing = subprocess.run(["nm", "-g", which, built], capture_output=True, text=True, check=True)
    return {line.split()[-1] for line in listing.stdout.splitlines()}


def test_calls_go_one_way():
    files = [path.relative_to(SOURCES) for layer in LAYERS for path in SOURCES.glob(f"{layer}/*.c")]
    # What the library exports are libc's and rdma-core's names, such as free.
    library = BUILT.parent.parent / "lib/verbslab/libverbcheck.so"
    exported = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True).split()
    home = {name: file for file in files for name in symbols(file, "--defined-only")
            if name not in exported}
    uses = {file: {home[name] for name in symbols(file, "--undefined-only") if name in home}
            for file in files}
    assert any(uses.values())
    assert [(file, used) for file in files for used in uses[file]
            if LAYERS.index(used.parent.name) < LAYERS.index(file.parent.name)] == []
    graphlib.TopologicalSorter(uses).prepare()
