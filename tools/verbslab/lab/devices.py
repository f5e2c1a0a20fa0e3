"""This machine's RDMA ports, as sysfs and libibverbs see them."""
import ctypes
import fcntl
import ipaddress
import os
import socket
from dataclasses import dataclass
from pathlib import Path

SYSFS = Path("/sys/class/infiniband")
SIOCGIFADDR = 0x8915


def _read(file: Path) -> str:
    """Empty for an entry that the kernel lists but has no value for."""
    try:
        return file.read_text().strip()
    except OSError:
        return ""


@dataclass(frozen=True)
class Port:
    device: str
    number: int

    def _attribute(self, name: str) -> str:
        return _read(SYSFS / self.device / "ports" / str(self.number) / name)

    @property
    def state(self) -> str:
        return self._attribute("state").rpartition(" ")[2]

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def iwarp(self) -> bool:
        return "RNIC" in _read(SYSFS / self.device / "node_type")

    @property
    def transport(self) -> str:
        ethernet = self._attribute("link_layer") == "Ethernet"
        return "iWARP" if self.iwarp else "RoCE" if ethernet else "InfiniBand"

    @property
    def interface(self) -> str:
        return self._attribute("gid_attrs/ndevs/0") or _read(SYSFS / self.device / "parent")

    @property
    def ip_address(self) -> str | None:
        """The IPv4 address of its network interface."""
        try:
            with socket.socket() as probe:
                answer = fcntl.ioctl(probe, SIOCGIFADDR, self.interface.encode().ljust(40, b"\0"))
        except OSError:
            return None
        return socket.inet_ntoa(answer[20:24])

    def gids(self) -> dict[int, ipaddress.IPv6Address]:
        """By index, without the empty entries."""
        texts = {index: self._attribute(f"gids/{index}") for index in range(256)}
        return {index: ipaddress.IPv6Address(text) for index, text in texts.items()
                if text.strip("0:")}


def ports() -> list[Port]:
    return [Port(folder.parent.parent.name, int(folder.name))
            for folder in sorted(SYSFS.glob("*/ports/*"))]


def active_mtu(port: Port) -> int:
    """Asks libibverbs, as a program would. OSError if it cannot open the device."""
    verbs = ctypes.CDLL("libibverbs.so.1", use_errno=True)
    verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
    verbs.ibv_get_device_name.restype = ctypes.c_char_p
    verbs.ibv_open_device.restype = ctypes.c_void_p
    count = ctypes.c_int()
    found = verbs.ibv_get_device_list(ctypes.byref(count))
    for device in (ctypes.c_void_p(found[i]) for i in range(count.value)):
        if verbs.ibv_get_device_name(device).decode() != port.device:
            continue
        context = ctypes.c_void_p(verbs.ibv_open_device(device))
        if not context:
            raise OSError(os.strerror(ctypes.get_errno()))
        attributes = (ctypes.c_int * 64)()  # struct ibv_port_attr: state, max_mtu, active_mtu, ...
        error = verbs.ibv_query_port(context, port.number, attributes)
        verbs.ibv_close_device(context)
        if error:
            raise OSError(os.strerror(error))
        return 128 << int(attributes[2])
    raise OSError("libibverbs does not list it")
