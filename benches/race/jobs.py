"""What the rows of the table of every job have in common."""

import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from shapes import Shape
from timing import Contest

HERE = Path(__file__).parent

Command = list[str | Path]


class Row(NamedTuple):
    job: str
    size: str
    project: Path
    words: list[str]
    """As the command takes them."""
    peers: dict[str, Command]
    """Each prints its seconds."""
    reset: Callable[[], object] = lambda: None
    in_python: bool = True


def forget(project: Path, namespace: str = "") -> None:
    """Removes the tables of one namespace, or all."""
    if namespace:
        with closing(sqlite3.connect(project / "warehouse/catalog.db")) as catalog, catalog:
            catalog.execute("DELETE FROM iceberg_tables WHERE table_namespace = ?", [namespace])
    shutil.rmtree(project / "warehouse" / namespace, ignore_errors=True)


class Jobs(Contest):
    out: Path

    def peers(self, script: str, project: Path, **jobs: str) -> dict[str, Command]:
        return {name: [sys.executable, HERE / script, job, project, self.out] for name, job in jobs.items()}

    def shaped(self, shape: Shape) -> Path:
        return self.inputs.kept(f"shape-{'-'.join(map(str, shape))}", shape.make)

    @contextmanager
    def restoring(self, project: Path) -> Iterator[Callable[[], None]]:
        """Yields what puts the warehouse back as it is now."""
        with tempfile.TemporaryDirectory(dir=self.inputs.data) as before:
            shutil.copytree(project / "warehouse", before, dirs_exist_ok=True)

            def restore() -> None:
                forget(project)
                shutil.copytree(before, project / "warehouse")

            try:
                yield restore
            finally:
                restore()
