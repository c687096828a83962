"""Clickstream to event tables, feature sets and training data on Apache Iceberg. Start with `icebrew.open`."""

from icebrew import _huge_pages, _native  # noqa: F401
from icebrew._features import Features
from icebrew._project import Actions, Project, open
from icebrew._report import Report
from icebrew._rows import Rows, TrainingSet
from icebrew.errors import (
    ChecksFailedError,
    DataError,
    DefinitionChangedError,
    IcebrewError,
    NotFoundError,
    ProjectFileError,
    RunFailedError,
    SqlError,
    UsageError,
)

__version__ = _native.VERSION
__all__ = [
    "Actions",
    "ChecksFailedError",
    "DataError",
    "DefinitionChangedError",
    "Features",
    "IcebrewError",
    "NotFoundError",
    "Project",
    "ProjectFileError",
    "Report",
    "Rows",
    "RunFailedError",
    "SqlError",
    "TrainingSet",
    "UsageError",
    "open",
]
