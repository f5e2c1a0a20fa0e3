"""Where things are, in a checkout and in an installed copy."""
import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
#: The lessons' sources, common/ and the licence.
SOURCE = PACKAGE.parent.parent
#: The built lessons, twins and mistakes.
PROGRAMS = Path(os.environ.get("VERBSLAB_PROGRAMS", SOURCE / "build/bin")).resolve()
#: verbslab and verbcheck.
TOOLS = Path(os.environ.get("VERBSLAB_TOOLS", PROGRAMS)).resolve()
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def cache() -> Path:
    """The folder for downloads and images. Deleting it costs only time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "verbslab"


def own_folders() -> list[Path]:
    """The folders that a guest needs in order to run the lessons and the tools."""
    return [SOURCE, PROGRAMS, TOOLS, TOOLS.parent / "lib/verbslab"]


def search_path() -> str:
    """PATH for the commands that verbslab starts."""
    return ":".join(dict.fromkeys([str(PROGRAMS), str(TOOLS), SYSTEM_PATH]))
