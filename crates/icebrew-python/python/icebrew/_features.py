from collections.abc import Mapping
from datetime import date, timedelta
from os import PathLike
from pathlib import Path
from typing import Any, overload

from icebrew._arguments import Day, Names, days, names, opener, optional_text, to_json, versioned
from icebrew._report import Report
from icebrew._rows import Rows, TrainingSet
from icebrew._session import Session
from icebrew.errors import UsageError

Version = int | str | None
Key = dict[str, Any] | str | int | float | date
Keys = list[Any]
Values = list[dict[str, Any]]


class Features:
    """A project's feature sets. A set is named `user_stats_v1`, or `user_stats` with `version=1`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def write(
        self,
        frame: object,
        name: str,
        *,
        version: Version = None,
        key: Names = (),
        timestamp: date | str | None = None,
        ttl: timedelta | str | None = None,
        delay: timedelta | str | None = None,
        description: str | None = None,
        owner: str | None = None,
        docs: Mapping[str, str] | None = None,
        compression: str | None = None,
    ) -> Report:
        """Stores a frame. A row with a stored key and timestamp replaces that one.

        `timestamp` names the column that says when each row could be known, by default `timestamp`, or is one time
        for all rows.
        """
        spec = {"key": names(key), "ttl": ttl, "delay": delay, "description": description, "owner": owner}
        spec_json = to_json({**spec, "docs": dict(docs or {}), "compression": compression})
        native, name = self._session.native, versioned(name, version)
        return Report(native.write_features(name, opener(frame)[0], spec_json, optional_text(timestamp)))

    def read(
        self,
        name: str,
        *,
        version: Version = None,
        day: Day | None = None,
        start: Day | None = None,
        end: Day | None = None,
        latest: bool = False,
        as_of: date | str | None = None,
    ) -> Rows:
        """The rows of some days, by default all, or with `latest` each key's newest values that are still good.

        `as_of` reads the set as it was stored at that time.
        """
        if latest and (day or start or end):
            raise UsageError("give days, or `latest`")
        native, period = self._session.native, to_json(days(start, end, day))
        return Rows(native.read_features(versioned(name, version), period, latest, optional_text(as_of)))

    def join(
        self,
        labels: object = None,
        use: Names = (),
        *,
        time: str | None = None,
        keys: Mapping[str, str] | None = None,
        strict: bool = False,
        as_of: date | str | None = None,
        ttl: timedelta | str | None = None,
        prefix: bool = False,
        manifest: Mapping[str, Any] | str | PathLike[str] | None = None,
    ) -> TrainingSet:
        """Gives each label the values that were known at its `time`.

        `labels` is a frame, a file or a table's name. `use` has sets, each as `SET` or `SET:a,b`. `keys` maps a key to
        the labels' column of another name. `strict` takes only values from before the label's time, and `prefix` names
        each feature `SET__FEATURE`. A `manifest` from `TrainingSet.pin`, or its file, stands for all but the labels.
        """
        call: dict[str, object] = {"time": time, "sets": names(use), "keys": dict(keys or {}), "strict": strict}
        call |= {"as_of": as_of, "ttl": ttl, "prefix": prefix}
        if manifest is not None and any(call.values()):
            raise UsageError("a manifest takes only `labels` beside it")
        if manifest is None and (labels is None or time is None):
            raise UsageError("a join needs `labels`, the sets to `use`, and the labels' column of times as `time`")
        if manifest is not None:
            call["manifest"] = to_json(manifest) if isinstance(manifest, Mapping) else Path(manifest).read_text()
        if labels is None or isinstance(labels, str | PathLike):
            return TrainingSet(self._session.native.join(labels, None, to_json(call)))
        open_labels, is_read_once = opener(labels)
        return TrainingSet(self._session.native.join(None, open_labels, to_json(call)), is_read_once)

    def push(self, name: str, *, version: Version = None, full: bool = False) -> Report:
        """Sends each key's newest values to the online store: those that changed, or with `full` all."""
        return Report(*self._session.native.push(versioned(name, version), full))

    @overload
    def get(self, name: str, key: Keys, *, version: Version = None) -> Values: ...
    @overload
    def get(self, name: str, key: Key, *, version: Version = None) -> dict[str, Any]: ...
    def get(self, name: str, key: Key | Keys, *, version: Version = None) -> dict[str, Any] | Values:
        """The online values of a key, or of a list of keys in one round trip. All are None if it is absent or expired.

        A key is a dict by column or, if it has one column, its value.
        """
        reader = self._session.reader(versioned(name, version))
        return reader.get(key) if isinstance(key, list) else reader.get([key])[0]

    def drop(self, name: str, *, version: Version = None, force: bool = False) -> None:
        """Drops one version, and deletes its files. `force` does so even if it is online or pinned."""
        self._session.native.drop_features(versioned(name, version), force)

    def list(self, *words: str) -> Report:
        """The sets, or those whose names and docs hold all of `words`."""
        return Report(*self._session.native.list_features([*words]))
