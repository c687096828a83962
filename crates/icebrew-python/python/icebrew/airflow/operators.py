from typing import Any

from airflow.sdk import BaseOperator, Context

from icebrew import IcebrewError
from icebrew._arguments import Names, names, to_json
from icebrew._session import Session
from icebrew.airflow.hook import IcebrewHook, table_asset
from icebrew.airflow.templates import variables


class _TaskOperator(BaseOperator):
    """Runs one task of a project file's kind, as icebrew's own scheduler does."""

    ui_color = "#d7ecf7"

    def __init__(
        self, *, project: str | None = None, icebrew_conn_id: str = IcebrewHook.default_conn_name, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.project, self.icebrew_conn_id = project, icebrew_conn_id

    def _task(self) -> dict[str, object]:
        raise NotImplementedError

    def execute(self, context: Context) -> None:
        session: Session = IcebrewHook(self.icebrew_conn_id, self.project).get_conn()._session
        problem, log = session.native.run_task(to_json(self._task()), variables(context))
        for line in log.splitlines():
            self.log.info("%s", line)
        if problem is not None:
            raise IcebrewError(problem)


class IcebrewRunOperator(_TaskOperator):
    """Builds the run's days of `targets`, by default of everything. Targets that are tables are its outlets."""

    template_fields = ("project", "targets")

    def __init__(self, *, targets: Names = (), earlier_days: bool = False, **kwargs: Any) -> None:
        self.targets, self.earlier_days = names(targets), earlier_days
        kwargs.setdefault("outlets", [table_asset(name) for name in self.targets if "." in name and "{" not in name])
        super().__init__(**kwargs)

    def _task(self) -> dict[str, object]:
        return {"run": self.targets, "earlier_days": self.earlier_days}


class IcebrewCheckOperator(_TaskOperator):
    """Runs `suites`, by default all, on the run's days."""

    template_fields = ("project", "suites")

    def __init__(self, *, suites: Names = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.suites = names(suites)

    def _task(self) -> dict[str, object]:
        return {"check": self.suites}


class IcebrewPushOperator(_TaskOperator):
    """Pushes a feature set's newest values online."""

    template_fields = ("project", "feature_set")

    def __init__(self, *, feature_set: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.feature_set = feature_set

    def _task(self) -> dict[str, object]:
        return {"push": self.feature_set}


class IcebrewCopyOperator(_TaskOperator):
    """A `copy_into` task, with its options. `connection` and `storage` are the project's, and not Airflow's."""

    template_fields = ("project",)

    def __init__(
        self,
        *,
        table: str,
        connection: str,
        from_table: str | None = None,
        from_sql: str | None = None,
        from_file: str | None = None,
        storage: str | None = None,
        preoperator: str | None = None,
        copy_options: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.options: dict[str, object] = {"copy_into": table, "connection": connection, "storage": storage}
        self.options |= {"from_table": from_table, "from_sql": from_sql, "from_file": from_file}
        self.options |= {"preoperator": preoperator, "copy_options": copy_options}

    def _task(self) -> dict[str, object]:
        return self.options
