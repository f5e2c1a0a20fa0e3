"""What `verbslab doctor` looks at. It changes nothing."""
import os
import platform
import resource
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import catalog, paths, system
from .errors import LabError
from .lab import devices, needs, qemu

#: What Debian gives a user, and what the lessons' defaults stay within.
ENOUGH_MEMLOCK = 8 << 20
#: The kernel's package, unpacked, and a saved guest.
CACHE_ROOM = 1 << 30


@dataclass(frozen=True)
class Finding:
    #: A note is something that can be better, but stops no lesson.
    level: Literal["ok", "note", "problem"]
    text: str
    mend: tuple[str, ...] = ()


def _default_interface() -> str:
    try:
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    except OSError:
        routes = []
    return shlex.quote(min(routes, key=lambda route: route[7])[0]) if routes else "INTERFACE"


def _has_module(name: str) -> bool:
    try:
        return Path("/sys/module", name).exists() or bool(system.output(["modinfo", name]))
    except LabError:
        return False


def _no_device(lab_works: bool) -> Finding:
    level: Literal["note", "problem"] = "note" if lab_works else "problem"
    text = "there is no RDMA device" + (", so the lessons run in the lab" if lab_works else "")
    steps: tuple[str, ...] = (
        "sudo modprobe rdma_rxe",
        f"sudo rdma link add rxe0 type rxe netdev {_default_interface()}")
    if _has_module("rdma_rxe"):
        return Finding(level, f"{text}. To make one in software:", steps)
    return Finding(level, f"{text}. Kernel {platform.release()} has no module rdma_rxe. Debian's "
                   "generic kernel does (a container cannot change its kernel):",
                   ("sudo apt-get install linux-image-$(dpkg --print-architecture) && sudo reboot",
                    *steps))


def _opens(port: devices.Port, name: str) -> Finding:
    nodes = list(Path("/dev/infiniband").glob("uverbs*"))
    if not nodes:
        return Finding("problem", "programs cannot reach any device: /dev/infiniband has no "
                       "uverbs file", ("sudo modprobe ib_uverbs",))
    try:
        mtu = devices.active_mtu(port)
    except OSError as error:
        if not all(os.access(node, os.R_OK | os.W_OK) for node in nodes):
            return Finding("problem", f"{name}: you may not open /dev/infiniband/uverbs*",
                           ("sudo chmod a+rw /dev/infiniband/uverbs*",))
        return Finding("problem", f"{name} cannot be opened: {error}",
                       (needs.install_command(["libibverbs1", "ibverbs-providers"]),))
    if mtu < 4096 and port.interface:
        return Finding("note", f"{name} has a path MTU of {mtu}. If the network carries jumbo "
                       "frames, this gives 4096:",
                       (f"sudo ip link set {shlex.quote(port.interface)} mtu 4200",))
    return Finding("ok", f"{name} has a path MTU of {mtu}")


def _port(port: devices.Port) -> Iterator[Finding]:
    name = f"{port.device} port {port.number}"
    interface = shlex.quote(port.interface or "INTERFACE")
    if port.active:
        yield Finding("ok", f"{name} is active ({port.transport})")
    elif port.transport == "InfiniBand":
        yield Finding("problem", f"{name} is {port.state}. Check the cable, and that the fabric "
                      "has a subnet manager:", ("sudo apt-get install opensm",))
    else:
        yield Finding("problem", f"{name} is {port.state}", (f"sudo ip link set {interface} up",))
    yield _opens(port, name)
    if port.transport == "RoCE":
        usable = [f"{gid.ipv4_mapped or gid} (-g {index})" for index, gid in port.gids().items()
                  if not gid.is_link_local]
        if usable:
            yield Finding("ok", f"{name} has GIDs: {', '.join(usable)}")
        else:
            yield Finding("problem", f"{name} has no GID beyond a link-local one. Give its "
                          "interface an address:",
                          (f"sudo ip address add ADDRESS/PREFIX dev {interface}",))


def _memlock() -> Finding:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if limit == resource.RLIM_INFINITY:
        return Finding("ok", "locked memory is not limited")
    text = f"locked memory (`ulimit -l`) is limited to {limit >> 10} KiB"
    mend = ('sudo prlimit --pid $$ --memlock=unlimited    # this shell',
            'echo "$USER - memlock unlimited" | sudo tee /etc/security/limits.d/rdma.conf'
            '    # from the next login')
    if limit < ENOUGH_MEMLOCK:
        return Finding("problem", f"{text}, and the lessons' defaults want "
                       f"{ENOUGH_MEMLOCK >> 10} KiB", mend)
    return Finding("note", f"{text}: enough for the defaults. For large -s:", mend)


def own_rdma(lab_works: bool) -> Iterator[Finding]:
    ports = devices.ports()
    if not ports:
        yield _no_device(lab_works)
        return
    for port in ports:
        yield from _port(port)
    if not Path("/dev/infiniband/rdma_cm").exists():
        yield Finding("note", "--cm and iWARP need the module rdma_ucm",
                      ("sudo modprobe rdma_ucm",))
    yield _memlock()


def _cache() -> Finding:
    cache = paths.cache()
    existing = next(folder for folder in [cache, *cache.parents] if os.path.exists(folder))
    elsewhere = ("export XDG_CACHE_HOME=/var/tmp/cache-$USER",)
    if kernels := sorted(file.parent.name for file in cache.glob("kernel-*/vmlinux")):
        return Finding("ok", f"{cache} holds {', '.join(kernels)}")
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Finding("problem", f"the cache, {cache}, cannot be written", elsewhere)
    if shutil.disk_usage(existing).free < CACHE_ROOM:
        return Finding("problem", f"the cache, {cache}, has less than 1 GiB of room", elsewhere)
    if not system.which("apt-get"):
        return Finding("problem", "the lab takes its kernel from apt, and there is none here. "
                       "Use a Debian 12 container:",
                       ('podman run -it -v "$PWD:/verbslab" -w /verbslab debian:12',))
    return Finding("ok", f"the first run will download a kernel into {cache}")


def lab() -> Iterator[Finding]:
    if problem := needs.platform_problem():
        yield Finding("problem", f"{problem}. Use a device of this machine's own instead.")
        return
    if packages := needs.missing_packages():
        yield Finding("problem", "packages are missing", (needs.install_command(packages),))
    else:
        yield Finding("ok", "QEMU and the other packages are installed")
    yield _cache()
    if qemu.kvm_works():
        yield Finding("ok", "KVM works")
    elif qemu.cpu_can_virtualise() and not os.access("/dev/kvm", os.R_OK | os.W_OK):
        yield Finding("note", "you may not use KVM, so the guests' CPUs are emulated, which is "
                      "slower", ('sudo adduser "$USER" kvm    # from the next login',))
    else:
        yield Finding("ok", "there is no KVM here, so the guests' CPUs are emulated")


def programs() -> Finding:
    if all((paths.PROGRAMS / lesson).exists() for lesson in catalog.LESSONS):
        return Finding("ok", "the lessons are built")
    return Finding("problem", "the lessons are not built",
                   (f"make -C {shlex.quote(str(paths.SOURCE))}",))
