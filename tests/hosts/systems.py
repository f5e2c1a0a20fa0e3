"""The README's first command on other systems. Only `make test-hosts` collects this file."""
import os
import platform
import re
import shutil

import pytest
from roots import Root, bootstrap, clone, run

from verbslab import catalog

VERBSLAB = "build/bin/verbslab"
#: What `make demo` installs, and a shell with its tools.
ARM64_PACKAGES = """base-files bash dash coreutils sed grep gawk findutils diffutils tar gzip
    libc-bin make gcc libc6-dev libibverbs-dev librdmacm-dev ibverbs-providers python3
    libdw1t64 iproute2 kmod util-linux zstd ibverbs-utils debootstrap wget gpgv""".split()
#: Emulated, these would take many minutes, and show nothing more.
NATIVE_PACKAGES = ["qemu-system-arm:amd64", "perl-base:amd64", "xz-utils:amd64"]


@pytest.fixture
def folder(tmp_path):
    """Each root is large, so it does not wait for pytest to clear up."""
    yield tmp_path / "root"
    run("rm", "-rf", "--one-file-system", tmp_path / "root")


def assert_demo_passed(output):
    shown = re.search(r"All as expected: (\d+) correct and \1 broken", output)
    assert shown and int(shown[1]) >= 3 and "starting two virtual hosts" in output, output


def assert_verbcheck_names_the_line(root):
    twin = catalog.find("pingpong_broken")
    output = root.run(VERBSLAB, "pair", "verbcheck", twin.name, "-r", "4", status=1)
    assert twin.rule in output and re.search(r"pingpong_broken\.c:\d+", output), output


def test_debian_13(folder):
    root = Root(folder, "trixie", "--variant=apt", "--include=make,sudo")
    (folder / "etc/sudoers.d/student").write_text("student ALL=(ALL) NOPASSWD: ALL\n")
    output = root.run("make", "demo")
    assert_demo_passed(output)
    assert "apt-get will install them, through sudo" in output and "Unpacking" not in output
    assert root.run("tools/install-packages", "demo") == ""


def test_a_user_without_root(folder):
    root = Root(folder, "trixie", "--variant=apt", "--include=make")
    refusal = root.run("make", "demo", status=2)
    command = re.search(r"As root, run this, then try again:\n(.*)", refusal)[1]
    root.run("sh", "-c", f"export DEBIAN_FRONTEND=noninteractive; {command} -y", uid=0)
    output = root.run("make", "demo")
    assert_demo_passed(output)
    assert "missing" not in output


def test_without_apt_and_dpkg(folder):
    root = Root(folder, "trixie", "--variant=apt")
    root.run("tools/install-packages", "demo", uid=0)
    for pattern in ("usr/*bin/apt*", "usr/*bin/dpkg*", "*/apt", "*/dpkg", "*/lib/apt", "*/lib/dpkg",
                    "usr/share/keyrings", "etc/debian_version"):
        run("rm", "-rf", *folder.glob(pattern))
    (folder / "usr/bin/rdma").rename(folder / "usr/sbin/rdma")  # as on Fedora
    assert_demo_passed(root.run("make", "demo"))
    assert "a guest carried a round trip" in root.run(VERBSLAB, "doctor")


def test_old_qemu_and_python(folder):
    """Stands in for Ubuntu 22.04: the same Python, and an older QEMU, compiler and C library."""
    assert shutil.which("micromamba"), "this case takes Python 3.10 from conda-forge"
    root = Root(folder, "bullseye", "--variant=apt", "--include=make")
    run("micromamba", "create", "-qy", "-p", folder / "opt/python", "-c", "conda-forge",
        "python=3.10")
    root.run("tools/install-packages", "demo", uid=0)
    assert "3.10" in root.run("python3", "--version")
    assert "version 5.2" in root.run(f"qemu-system-{platform.machine()}", "--version")
    assert_demo_passed(root.run("make", "demo"))
    assert_verbcheck_names_the_line(root)
    assert "Wrote" in root.run(VERBSLAB, "timeline", "pingpong", "-n", "5")
    root.run(VERBSLAB, "pair", "--kernel", "6.12", "--device", "siw", "pingpong", "-n", "5")


def test_the_container(folder):
    """The base image is made here, and buildah stands in for docker and podman."""
    def buildah(*words):
        return run("buildah", "--root", folder / "images", "--runroot", folder / "running",
                   "--storage-driver", "vfs", *words,
                   env={**os.environ, "BUILDAH_ISOLATION": "chroot"})

    clone(folder / "clone")
    bootstrap(folder / "base.tar", "trixie", "--variant=minbase")
    buildah("from", "--name", "base", "scratch")
    buildah("add", "base", folder / "base.tar", "/")
    buildah("config", "--env", "PATH=/usr/sbin:/usr/bin", "base")
    buildah("commit", "--rm", "base", "docker.io/library/debian:13")
    buildah("bud", "--pull-never", "--build-arg",
            f"VERBSLAB_MIRROR={os.environ.get('VERBSLAB_MIRROR', '')}", "-t", "verbslab",
            folder / "clone")
    buildah("from", "--pull-never", "--name", "lab", "verbslab")
    assert buildah("run", "lab", "id", "-un") == "student\n"
    output = buildah("run", "--cap-drop", "all", "lab", "make", "demo")
    assert_demo_passed(output)
    assert not re.search("missing|downloading|booting a guest once", output), output


def test_arm64(folder):
    """The root's programs are arm64's, and emulated: make, the compiler, Python and the rest."""
    assert platform.machine() == "x86_64", "on arm64, the other cases are this test"
    root = Root(folder, "trixie", "--variant=extract", "--skip=check/qemu", "--arch=arm64,amd64",
                f"--include={','.join(ARM64_PACKAGES + NATIVE_PACKAGES)}", uid=0,
                emulator=shutil.which("qemu-aarch64-static"))
    # No package's set-up script has run.
    for name, target in (("usr/bin/cc", "gcc"), ("usr/bin/awk", "gawk"), ("lib64", "usr/lib64")):
        (folder / name).symlink_to(target)
    for file in [*folder.glob("usr/bin/apt*"), *folder.glob("usr/bin/dpkg*")]:
        file.unlink()
    assert root.run("uname", "-m") == "aarch64\n"
    root.run("make", "-s", "-j2")
    assert_demo_passed(root.run("make", "demo"))
    assert_verbcheck_names_the_line(root)
