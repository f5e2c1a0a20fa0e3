"""QEMU's command line for one guest."""
import functools
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import system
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


@functools.cache
def kvm_works() -> bool:
    """Tries it: inside a virtual machine /dev/kvm can exist and still not work."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    if not {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()):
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


def command(*, number: int, kvm: bool, vmlinux: Path, initramfs: Path, shares: Sequence[Share],
            agent_fd: int, link_fd: int | None, pcap: Path | None) -> list[str]:
    """The guest's console goes to stdout. Its only network is the socket `link_fd`."""
    processor = (["-accel", "kvm", "-cpu", "host"] if kvm else
                 ["-accel", "tcg,thread=multi", "-cpu", "qemu64,+rdrand,+rdtscp"])
    argv = [
        # QEMU ends with its parent, however that dies.
        "setpriv", "--pdeathsig", "KILL", system.which(PROGRAM) or PROGRAM,
        "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
        "-machine", "pc", *processor, "-smp", "2", "-m", "512",
        "-kernel", str(vmlinux), "-initrd", str(initramfs), "-append", " ".join(KERNEL_OPTIONS),
        "-chardev", f"socket,id=agent,fd={agent_fd}",
        "-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=agent",
        "-netdev", "hubport,id=link,hubid=0" if link_fd is None else f"socket,id=link,fd={link_fd}",
        "-device", f"virtio-net-pci,netdev=link,mac=52:54:00:00:00:0{number},romfile=",
    ]
    if pcap:
        argv += ["-object", f"filter-dump,id=dump,netdev=link,file={_text(pcap)}"]
    for tag, share in enumerate(shares):
        argv += ["-fsdev", f"local,id=share{tag},path={_text(share.source)},security_model=none,"
                 f"multidevs=remap,readonly={'off' if share.writable else 'on'}",
                 "-device", f"virtio-9p-pci,fsdev=share{tag},mount_tag=share{tag}"]
    return argv
