import os
import sys
from pathlib import Path

from icebrew import _native

# So that the functions of feature sets and tasks get the packages that are installed beside this one.
os.environ.setdefault("ICEBREW_PYTHON", sys.executable)


class Session:
    """An open project. Another process, forked or handed a pickle, opens it for itself."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # A parent's connections stay in here, since closing them would wait for threads that are gone.
        self._projects = {os.getpid(): _native.Project(folder)}
        self._readers: dict[tuple[int, str], _native.OnlineReader] = {}

    def __reduce__(self) -> tuple[type["Session"], tuple[Path]]:
        return Session, (self.folder,)

    @property
    def native(self) -> _native.Project:
        if os.getpid() not in self._projects:
            self._projects[os.getpid()] = _native.Project(self.folder)
        return self._projects[os.getpid()]

    def reader(self, name: str) -> _native.OnlineReader:
        key = os.getpid(), name
        if key not in self._readers:
            self._readers[key] = self.native.online_reader(name)
        return self._readers[key]
