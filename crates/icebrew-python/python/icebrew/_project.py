from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from icebrew._arguments import Day, Names, days, names, to_json, versioned
from icebrew._features import Features
from icebrew._report import Report
from icebrew._rows import Rows
from icebrew._session import Session
from icebrew.errors import IcebrewError, RunFailedError


class Actions:
    """A project's action tables."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def read(
        self,
        name: str,
        *,
        version: int | str | None = None,
        day: Day | None = None,
        start: Day | None = None,
        end: Day | None = None,
        columns: Names = (),
        where: str | None = None,
    ) -> Rows:
        """The events that happened on `day`, or from `start` to `end` with both included. `where` is SQL."""
        period = to_json(days(start, end, day))
        return Rows(self._session.native.read_action(versioned(name, version), period, names(columns), where))


class Project:
    """A project's folder, with its definitions as they were when it was opened. Threads may share it."""

    def __init__(self, path: str | PathLike[str] = ".") -> None:
        self.path = Path(path).expanduser().absolute()
        self._session = Session(self.path)
        self.actions = Actions(self._session)
        self.features = Features(self._session)

    def __repr__(self) -> str:
        return f"<icebrew project {self._session.native.name()!r} in {self.path}>"

    def run(
        self,
        targets: Names = (),
        *,
        start: Day | None = None,
        end: Day | None = None,
        rebuild: bool = False,
        allow_loss: bool = False,
        dry_run: bool = False,
    ) -> Report:
        """Builds what is stale, upstream first. It raises `RunFailedError` where `icebrew run` exits with 1."""
        flags = {"rebuild": rebuild, "allow_loss": allow_loss, "dry_run": dry_run}
        succeeded, told = self._session.native.run(
            to_json({"targets": names(targets), "days": days(start, end)} | flags)
        )
        report = Report(*told, succeeded=succeeded)
        if not succeeded and not dry_run:
            raise RunFailedError(report)
        return report

    def status(self) -> Report:
        """Each day of each table: what is built, stale or failing, and why."""
        return Report(*self._session.native.status())

    def sql(self, statements: str) -> Rows:
        """Runs any changes now, and gives the rows of the last statement."""
        return Rows(self._session.native.sql(statements))

    def check(
        self,
        suites: Names = (),
        *,
        start: Day | None = None,
        end: Day | None = None,
        whole: bool = False,
        rescan: bool = False,
    ) -> Report:
        """Checks what is published. The report is false if a check at the level `error` did not pass."""
        options = {"suites": names(suites), "days": days(start, end), "whole": whole, "rescan": rescan}
        succeeded, told = self._session.native.check(to_json(options))
        return Report(*told, succeeded=succeeded)

    def erase(self, *, dry_run: bool = False, **ids: int | str | Iterable[int | str]) -> Report:
        """Removes people for good, as in `erase(account=123, device=["a", "b"])`. The report says what is left."""
        lists = {
            column: own if isinstance(own, Iterable) and not isinstance(own, str) else [own]
            for column, own in ids.items()
        }
        pairs = [(column, str(one)) for column, own in lists.items() for one in own]
        succeeded, told = self._session.native.erase(pairs, dry_run)
        if not succeeded:
            raise IcebrewError(told[1])
        return Report(*told)


def open(path: str | PathLike[str] = ".") -> Project:
    """Opens the project in the folder `path`. It writes nothing."""
    return Project(path)
