"""Folders, zips and tars as one kind of tree. Nothing is extracted, and no link is followed."""
import contextlib
import gzip
import io
import itertools
import re
import stat
import tarfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from . import untrusted
from .untrusted import Unreadable

LARGEST_ARCHIVE = 32 << 20
LARGEST_TAR = 64 << 20  #: once it is decompressed
MOST_MEMBERS = 20_000
MOST_ARCHIVES = 10
MOST_ENTRIES = 5_000
DEEPEST = 12
SUFFIX = re.compile(r"\.(zip|tar|tgz|tar(-\d+| \(\d+\))?\.gz|rar|7z|tar\.(bz2|xz|zst))$", re.I)
_LITTER = re.compile(r"\.\w|(__MACOSX|Thumbs\.db|desktop\.ini)$")


@dataclass(frozen=True)
class File:
    name: str
    read: Callable[[int], bytes]  #: takes a limit in bytes, and may raise Unreadable


@dataclass(frozen=True)
class Folder:
    name: str
    entries: Callable[[], Sequence["File | Folder"]]  #: may raise Unreadable


Entry = File | Folder
#: A path inside an archive, and how to read it. None stands for a folder.
Member = tuple[str, Callable[[int], bytes] | None]


def visible(folder: Folder) -> list[Entry]:
    """Without hidden files, and what macOS and Windows leave behind."""
    return sorted((entry for entry in folder.entries() if not _LITTER.match(entry.name)),
                  key=lambda entry: (entry.name.casefold(), entry.name))


def is_archive(entry: Entry) -> bool:
    return isinstance(entry, File) and bool(SUFFIX.search(entry.name))


def on_disk(path: Path) -> Entry:
    def entries() -> list[Entry]:
        try:
            return [on_disk(child) for child in path.iterdir()]
        except OSError as error:
            raise Unreadable(f"cannot read {path.name}: {error.strerror}") from error

    with contextlib.suppress(OSError):  # reading it will say why
        if stat.S_ISDIR(path.lstat().st_mode):
            return Folder(path.name, entries)
    return File(path.name, partial(untrusted.read, path))


@contextlib.contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:  # zipfile and tarfile raise a dozen kinds for damaged input
        raise Unreadable(f"{name} is damaged, or is not what its name says") from error


def _at_most(stream: IO[bytes] | gzip.GzipFile | None, name: str, limit: int) -> bytes:
    if not stream:
        raise Unreadable(f"{name} is a link or a device, not a plain file")
    with stream:
        return untrusted.within(stream.read(limit + 1), name, limit)


def _tree(name: str, members: list[Member]) -> Folder:
    def entries() -> list[Entry]:
        files: list[Entry] = []
        folders: dict[str, list[Member]] = {}
        for path, read in members:
            first, _, rest = re.sub(r"^(\.?/)+", "", path).partition("/")
            if read and not rest:
                files.append(File(first, read))
            elif first not in ("", "."):
                folders.setdefault(first, []).append((rest, read))
        return files + [_tree(*folder) for folder in folders.items()]

    return Folder(name, entries)


def from_zip(name: str, source: Path | IO[bytes], most: int) -> Folder:
    def path(info: zipfile.ZipInfo) -> str:
        text = info.filename.replace("\\", "/")  # as PowerShell writes it
        with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 and does not say so
            return text.encode("cp437").decode()
        return text

    def read(info: zipfile.ZipInfo, limit: int) -> bytes:
        what = f"{path(info).rpartition('/')[2]} in the zip"
        if info.flag_bits & 1:
            raise Unreadable(f"{what} is encrypted with a password")
        # zipfile puts no bound on what the other methods expand to.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Unreadable(f"{what} is compressed with another method than Deflate")
        with _decoding(what):
            link = stat.S_ISLNK(info.external_attr >> 16)
            return _at_most(None if link else archive.open(info), what, limit)

    with _decoding(name):
        archive = zipfile.ZipFile(source)
    if len(archive.infolist()) > most:
        raise Unreadable(f"{name} holds more than {most} files")
    return _tree(name, [(path(info), None if path(info).endswith("/") else partial(read, info))
                        for info in archive.infolist()])


def _from_tar(name: str, data: bytes) -> Folder:
    def read(info: tarfile.TarInfo, limit: int) -> bytes:
        what = f"{info.name.rpartition('/')[2]} in {name}"
        with _decoding(what):
            return _at_most(archive.extractfile(info) if info.isreg() else None, what, limit)

    with _decoding(name):
        if not name.lower().endswith(".tar"):
            data = _at_most(gzip.open(io.BytesIO(data)), f"{name}, unpacked,", LARGEST_TAR)
        archive = tarfile.open(fileobj=io.BytesIO(data), mode="r:")
        members = list(itertools.islice(archive, MOST_MEMBERS + 1))
    if len(members) > MOST_MEMBERS:
        raise Unreadable(f"{name} holds more than {MOST_MEMBERS} files")
    return _tree(name, [(info.name, None if info.isdir() else partial(read, info))
                        for info in members])


def unpack(file: File) -> Folder:
    if file.name.lower().endswith(".zip"):
        return from_zip(file.name, io.BytesIO(file.read(LARGEST_ARCHIVE)), MOST_MEMBERS)
    if file.name.lower().endswith((".tar", "gz")):
        return _from_tar(file.name, file.read(LARGEST_ARCHIVE))
    raise Unreadable(f"{file.name} is neither a zip nor a tar.gz, and cannot be opened")


def walk(top: Entry) -> tuple[list[File], list[str]]:
    """The files, named by their paths and uppermost first, and why any part was left unread."""
    files: list[File] = []
    unread: list[str] = []
    queue = [("" if isinstance(top, Folder) else top.name, top)]
    archives = 0
    for path, entry in queue:
        try:
            if isinstance(entry, File) and not is_archive(entry):
                files.append(File(unicodedata.normalize("NFC", path), entry.read))
                continue
            if len(queue) > MOST_ENTRIES:
                raise Unreadable(f"it holds more than {MOST_ENTRIES} files and folders")
            if path.count("/") >= DEEPEST:
                raise Unreadable(f"its folders are more than {DEEPEST} deep")
            if isinstance(entry, File):
                if (archives := archives + 1) > MOST_ARCHIVES:
                    raise Unreadable(f"it holds more than {MOST_ARCHIVES} archives")
                entry = unpack(entry)
            queue += [(f"{path}/{inner.name}".lstrip("/"), inner) for inner in visible(entry)]
        except Unreadable as error:
            unread.append(str(error))
    return files, list(dict.fromkeys(unread))
