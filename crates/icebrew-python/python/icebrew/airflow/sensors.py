import asyncio
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.triggers.base import BaseTrigger, TriggerEvent

from icebrew import IcebrewError, _native
from icebrew._arguments import to_json
from icebrew.airflow.hook import IcebrewHook, table_asset
from icebrew.airflow.templates import variables


class IcebrewDayTrigger(BaseTrigger):
    """Fires once the `days`, a first and a last, of a table or source are there."""

    def __init__(self, folder: str, name: str, is_source: bool, days: list[str], poke_interval: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.folder, self.name, self.is_source = folder, name, is_source
        self.days, self.poke_interval = days, poke_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        fields = ("folder", "name", "is_source", "days", "poke_interval")
        return "icebrew.airflow.sensors.IcebrewDayTrigger", {field: getattr(self, field) for field in fields}

    def lack(self) -> str | None:
        return _native.Project(self.folder).lacks(self.name, self.is_source, to_json(self.days))

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            while await asyncio.to_thread(self.lack):
                await asyncio.sleep(self.poke_interval)
        except IcebrewError as error:
            yield TriggerEvent({"error": str(error)})
        else:
            yield TriggerEvent({"error": None})


class _DaySensor(BaseSensorOperator):
    ui_color = "#d7ecf7"

    def __init__(
        self,
        *,
        project: str | None = None,
        icebrew_conn_id: str = IcebrewHook.default_conn_name,
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.project, self.icebrew_conn_id = project, icebrew_conn_id
        needs_pokes = "mode" in kwargs or self.exponential_backoff or self.silent_fail
        self.deferrable = not needs_pokes if deferrable is None else deferrable

    def _awaited(self) -> tuple[str, bool]:
        raise NotImplementedError

    def _trigger(self, context: Context) -> IcebrewDayTrigger:
        folder = IcebrewHook(self.icebrew_conn_id, self.project).folder()
        return IcebrewDayTrigger(folder, *self._awaited(), [*variables(context).days()], self.poke_interval)

    def poke(self, context: Context) -> bool:
        lack = self._trigger(context).lack()
        if lack:
            self.log.info("Waiting, as %s", lack)
        return not lack

    def execute(self, context: Context) -> None:
        if not self.deferrable:
            super().execute(context)
        elif not self.poke(context):
            timeout = timedelta(seconds=self.timeout)
            self.defer(trigger=self._trigger(context), method_name="execute_complete", timeout=timeout)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        # Not an AirflowException, which `soft_fail` would turn into a skip.
        if event["error"]:
            raise IcebrewError(event["error"])


class IcebrewTableSensor(_DaySensor):
    """Waits until the run's days of `table` are built and not stale. It defers, unless it is given a `mode`."""

    template_fields = ("project", "table")

    def __init__(self, *, table: str, **kwargs: Any) -> None:
        kwargs.setdefault("inlets", [] if "{" in table else [table_asset(table)])
        super().__init__(**kwargs)
        self.table = table

    def _awaited(self) -> tuple[str, bool]:
        return self.table, False


class IcebrewSourceSensor(_DaySensor):
    """Waits until the run's days of `source` have arrived. It defers, unless it is given a `mode`."""

    template_fields = ("project", "source")

    def __init__(self, *, source: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source = source

    def _awaited(self) -> tuple[str, bool]:
        return self.source, True
