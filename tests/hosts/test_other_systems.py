"""What verbslab asks of programs that this machine lacks. Scripts that write down their
arguments stand in for them. systems.py has the runs on real systems."""
import shutil
import subprocess
import sys

import pytest

from verbslab import checkup, paths

PLUMBING = "sh awk cat dirname env fold grep kill make mktemp rm sed sleep tail tr true".split()


class Machine:
    """Its PATH has the plumbing and the stand-ins, so no compiler and no package manager."""

    def __init__(self, folder):
        self._folder = folder
        for name in PLUMBING:
            (folder / name).symlink_to(shutil.which(name))
        (folder / "calls").touch()
        self.has("id", "echo 1000")
        self.has("sudo", 'exec "$@"')
        self.has("uname", 'case $1 in -m) echo x86_64;; *) echo Linux x86_64;; esac')

    def has(self, name, script=""):
        (self._folder / name).write_text(
            f'#!/bin/sh\necho {name} "$@" >>"${{0%/*}}/calls"\n{script}\n')
        (self._folder / name).chmod(0o755)

    def calls(self, name):
        lines = (self._folder / "calls").read_text().splitlines()
        return [line.split()[1:] for line in lines if line.startswith(f"{name} ")]

    def run(self, *argv):
        return subprocess.run(argv, cwd=paths.SOURCE, env={"PATH": str(self._folder)}, text=True,
                              stdin=subprocess.DEVNULL, capture_output=True, timeout=60)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("manager, verb, names", [
    ("apt-get", "install", "libibverbs-dev qemu-system-x86 libdw1"),
    ("dnf", "install", "rdma-core-devel qemu-system-x86-core glibc-static"),
    ("pacman", "-S", "rdma-core qemu-system-x86 python"),
])
def test_each_manager_is_given_its_own_names_quietly(machine, manager, verb, names):
    machine.has(manager, "echo chatter")
    done = machine.run("tools/install-packages", "lab")
    wanted = set(names.split())
    assert done.returncode == 0 and "chatter" not in done.stdout + done.stderr
    assert wanted <= set(done.stdout.partition("Installing")[0].split())
    assert {verb, *wanted} <= set(machine.calls(manager)[-1])


def test_a_failed_installation_shows_the_managers_words(machine):
    machine.has("dnf", "echo No match for argument; exit 1")
    done = machine.run("tools/install-packages", "lab")
    assert done.returncode == 1 and "No match for argument" in done.stderr
    assert "dnf install gcc" in done.stderr


def test_the_doctor_gives_this_distributions_command(machine):
    machine.has("pacman")
    done = machine.run(sys.executable, "-Bc", "import sys; sys.path.insert(0, 'tools');"
                       "from verbslab.lab import needs; print(needs.install_command(['tshark']))")
    assert done.stdout == "sudo pacman -S --needed wireshark-cli\n", done.stderr


@pytest.mark.parametrize("release, distribution, words", [
    ("6.8.0-45-generic", ["ubuntu", "debian"], "install \"linux-modules-extra-$(uname -r)\""),
    ("6.8.0-45-generic", ["linuxmint", "ubuntu", "debian"], "linux-modules-extra"),
    ("5.15.167.4-microsoft-standard-WSL2", ["ubuntu", "debian"], "use the lab"),
    ("6.1.0-50-cloud-amd64", ["debian"], "install linux-image-"),
    ("6.6.1", ["unheard-of"], "CONFIG_RDMA_RXE"),
])
def test_the_remedy_for_a_kernel_without_rxe(release, distribution, words):
    why, commands = checkup.rxe_remedy(release, distribution)
    assert words in " ".join([why, *commands])


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_on_macos_the_demo_goes_to_a_container(machine, engine):
    machine.has("uname", "echo Darwin")
    machine.has(engine)
    assert machine.run("make", "demo").returncode == 0
    _, build, run = machine.calls(engine)
    assert build[0] == "build" and build[-5:] == ["-t", "verbslab", "-f", "Containerfile", "."]
    assert run == ["run", "--rm", "--init", "verbslab", "make", "-s", "demo"]


def test_on_macos_with_no_engine_the_demo_says_what_to_do(machine):
    machine.has("uname", "echo Darwin")
    done = machine.run("make", "demo")
    assert done.returncode == 2 and "Install Docker Desktop or Podman" in done.stderr
    machine.has("docker", "exit 1")
    assert "Start Docker" in machine.run("make", "demo").stderr
