"""What icebrew raises."""

from icebrew._report import Report


class IcebrewError(Exception):
    """The base of them all, and what a failing disk, catalog or server gives."""


class ProjectFileError(IcebrewError):
    """The project file is missing or wrong."""


class DefinitionChangedError(IcebrewError):
    """A definition differs from the one that was built. Add a version, or pass `rebuild=True`."""


class UsageError(IcebrewError, ValueError):
    """The call is wrong, whatever the data is."""


class NotFoundError(UsageError, LookupError):
    """There is no such table, feature set or column."""


class SqlError(IcebrewError):
    """A statement is wrong, or failed on the rows."""


class DataError(IcebrewError):
    """The rows cannot be used, as when a key is repeated."""


class ChecksFailedError(DataError):
    """The rows failed their checks, and nothing was stored."""


class RunFailedError(IcebrewError):
    """A day is held back, blocked or missing, or a push failed. All other days are published."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
