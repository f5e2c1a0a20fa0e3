"""QEMU's command line for one guest."""
import functools
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import system
from .shares import Share

PROGRAM = "qemu-system-x86_64"
KERNEL_OPTIONS = [
    "console=ttyS0", "quiet", "panic=-1",
    # An emulated timer fails the kernel's checks, which would then pick a far slower clock.
    "tsc=reliable", "no_timer_check",
    # The rest only saves time: none of it protects a guest that lives for a minute.
    "mitigations=off", "cryptomgr.notests", "init_on_alloc=0", "audit=0", "lsm=capability",
    "rcupdate.rcu_expedited=1", "noreplace-smp", "nowatchdog", "rodata=off",
    "initcall_blacklist=" + ",".join([
        "btf_module_init", "tracer_init_tracefs", "trace_eval_init", "init_kprobe_trace",
        "ftrace_check_for_weak_functions", "load_system_certificate_list", "slab_sysfs_init",
        "init_ima", "init_evm"]),
]


def cpu_can_virtualise() -> bool:
    return bool({"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()))


@functools.cache
def kvm_works() -> bool:
    """Tries it: inside a virtual machine /dev/kvm can exist and still not work."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK) or not cpu_can_virtualise():
        return False
    try:
        return subprocess.run(
            [system.which(PROGRAM) or PROGRAM, "-accel", "kvm", "-cpu", "host", "-nodefaults",
             "-display", "none", "-monitor", "stdio"],
            input=b"quit\n", capture_output=True, timeout=10).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _text(path: Path) -> str:
    """In QEMU's options a comma separates, unless it is doubled."""
    return str(path).replace(",", ",,")


@dataclass(frozen=True)
class Machine:
    """What the guests of a lab have in common, and a saved guest has with those woken from it."""

    vmlinux: Path
    initramfs: Path
    kvm: bool
    slots: int  #: for shared folders

    def command(self, agent_fd: int, link_fd: int | None = None, pcap: Path | None = None,
                shares: Sequence[Share] = ()) -> list[str]:
        """The guest's console goes to stdout. Its only network is the socket `link_fd`."""
        processor = (["-accel", "kvm", "-cpu", "host"] if self.kvm else
                     ["-accel", "tcg,thread=multi", "-cpu", "qemu64,+rdrand,+rdtscp"])
        link = "hubport,hubid=0" if link_fd is None else f"socket,fd={link_fd}"
        argv = [
            # QEMU ends with its parent, however that dies.
            "setpriv", "--pdeathsig", "KILL", system.which(PROGRAM) or PROGRAM,
            "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
            "-machine", "q35,sata=off,smbus=off", *processor, "-smp", "2", "-m", "512",
            "-kernel", str(self.vmlinux), "-initrd", str(self.initramfs),
            "-append", " ".join(KERNEL_OPTIONS), "-chardev", f"socket,id=agent,fd={agent_fd}",
            "-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=agent",
            "-netdev", f"{link},id=link", "-device", "virtio-net-pci,netdev=link,romfile=",
        ]
        if pcap:
            argv += ["-object", f"filter-dump,id=dump,netdev=link,file={_text(pcap)}"]
        spare = Share(self.initramfs.parent, Path())  # never mounted
        for tag, share in enumerate([*shares, *[spare] * (self.slots - len(shares))]):
            argv += ["-fsdev", f"local,id=share{tag},path={_text(share.source)},multidevs=remap,"
                     f"security_model=none,readonly={'off' if share.writable else 'on'}",
                     "-device", f"virtio-9p-pci,fsdev=share{tag},mount_tag=share{tag}"]
        return argv
