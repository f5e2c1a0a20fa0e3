"""Makes folders and archives from a dict of paths and contents."""
import io
import tarfile
import zipfile


def _bytes(data):
    return data if isinstance(data, bytes) else data.encode()


def written(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(_bytes(data))
    return folder


def zipped(files, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return stream.getvalue()


def tarred(files, kind=tarfile.REGTYPE):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as archive:
        for path, data in files.items():
            info = tarfile.TarInfo(path)
            info.size, info.type = len(_bytes(data)), kind
            archive.addfile(info, io.BytesIO(_bytes(data)))
    return stream.getvalue()


def packed(form, files):
    return zipped(files) if form == "zip" else tarred(files)
