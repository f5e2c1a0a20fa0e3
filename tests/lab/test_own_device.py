"""The doctor and the demo on a machine that has a device. A guest is such a machine."""
import subprocess

from verbslab import paths

#: A guest's Python is slow to compile, so it keeps its bytecode from one test to the next.
ENV = {"XDG_CACHE_HOME": "/tmp/cache"}


def test_the_demo_uses_the_device_and_says_so(lab):
    result = lab.server.run(["verbslab", "demo", "read_loop"], env=ENV, timeout=180)
    assert result.status == 0, result
    assert "using this machine's RDMA device rxe0" in result.stderr
    assert "starting" not in result.stderr and "failed, as it should" in result.stdout


def test_the_demo_notices_a_broken_program_that_passes(lab):
    lab.server.check(["sh", "-ec", "mkdir /tmp/swapped; cp pingpong read_loop /tmp/swapped; "
                      "cp read_loop /tmp/swapped/read_loop_broken"], cwd=str(paths.PROGRAMS))
    result = lab.server.run(
        ["python3", "-c", "import sys, verbslab.cli as cli; sys.exit(cli.main())", "demo",
         "read_loop"], timeout=180,
        env={"PYTHONPATH": f"{paths.SOURCE}/tools", "VERBSLAB_PROGRAMS": "/tmp/swapped",
             "PYTHONPYCACHEPREFIX": "/tmp/cache/verbslab/bytecode"})
    assert result.status == 1 and "Not as expected: read_loop_broken" in result.stdout, result


def test_the_doctor_names_each_fault_and_its_remedy(lab, spare_device):
    result = lab.server.run(["prlimit", "--memlock=65536", "verbslab", "doctor"], env=ENV,
                            timeout=180)
    text = " ".join(result.stdout.split())
    assert result.status == 1, result
    assert "ok rxe0 port 1 is active (RoCE)" in text
    assert "ok rxe0 port 1 has a path MTU of 4096" in text and "10.0.0.1 (-g 1)" in text
    assert f"problem {spare_device} port 1 is DOWN sudo ip link set lo up" in text
    assert "limited to 64 KiB" in text and "prlimit --pid $$ --memlock=unlimited" in text


def test_the_doctor_is_content_with_a_working_lab(lab):
    done = subprocess.run([paths.TOOLS / "verbslab", "doctor"], text=True, capture_output=True)
    assert done.returncode == 0 and "QEMU and the other packages are installed" in done.stdout
    assert "a guest carried a round trip" in done.stdout
