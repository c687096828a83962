"""icebrew's templates in the fields of Airflow's operators: values stay text, and `ds` is the interval's start."""

import glob
import html
import importlib
import inspect
import json
import os
import shlex
import sys
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any

import pendulum

from icebrew import UsageError, _native
from icebrew._arguments import to_json


def _interval(context: Any) -> tuple[pendulum.DateTime, pendulum.DateTime]:
    dag, run = context["dag"], context["dag_run"]
    zone = getattr(dag.timetable, "timezone", None) or dag.timezone
    start, end = context.get("data_interval_start"), context.get("data_interval_end")
    if start and end and start < end:
        return pendulum.instance(start).in_timezone(zone), pendulum.instance(end).in_timezone(zone)
    if run.run_type in ("scheduled", "backfill"):
        raise UsageError("this run has no data interval, and so no day; schedule it with CronDataIntervalTimetable")
    end = pendulum.instance(context.get("logical_date") or run.run_after).in_timezone(zone).start_of("day")
    return end.subtract(days=1).start_of("day"), end


def variables(context: Any) -> _native.Variables:
    """A run with no schedule is about the last day that had ended at its logical date."""
    (start, end), instance = _interval(context), context["ti"]

    def pull(task_id: str) -> str:
        value = instance.xcom_pull(task_ids=task_id)
        if value and context["dag"].get_task(task_id).task_type == "SSHOperator":
            value = b64decode(value).decode(errors="replace").rstrip().rpartition("\n")[2]
        return to_json(value)

    of_try = {"dag": instance.dag_id, "task": instance.task_id, "try_number": instance.try_number, "start": start}
    of_try |= {"end": end, "zone": start.timezone_name, "params": dict(context["params"])}
    return _native.Variables(to_json(of_try), pull)


@dataclass(frozen=True)
class Template:
    """Airflow calls it in place of rendering the field."""

    written: object
    render: Callable[[Any], object]

    def __call__(self, context: Any, jinja_env: object = None) -> object:
        return self.render(context)

    def serialize(self) -> object:
        """What Airflow's pages show before a run."""
        return self.written


def _quoted(quoting: str, template: str, finish: Callable[[str], str] = str) -> Template:
    return Template(template, lambda context: finish(variables(context).render(quoting, template)))


def shell(command: str, cwd: str | None = None) -> Template:
    return _quoted("shell", command, lambda script: f"cd {shlex.quote(cwd)} || exit\n{script}" if cwd else script)


def sql(statements: str) -> Template:
    return _quoted("sql", statements)


def redshift_sql(statements: str) -> Template:
    return _quoted("redshift", statements)


def url(endpoint: str) -> Template:
    return _quoted("url", endpoint)


def pattern(files: str, folder: str = "") -> Template:
    return _quoted("glob", files, lambda rendered: os.path.join(glob.escape(folder), rendered))


def slack_text(message: str) -> Template:
    return _quoted("none", message, lambda rendered: html.escape(rendered, quote=False))


def json_body(value: object) -> Template:
    return Template(value, lambda context: variables(context).render_json(to_json(value)).encode())


def text(value: object) -> Template:
    """Renders each text within `value`."""
    return Template(value, lambda context: json.loads(variables(context).render_json(to_json(value))))


def time_on_last_day(shown: str) -> Template:
    """That time on the day on which the interval ends."""
    at = time.fromisoformat(shown)
    return Template(shown, lambda context: _interval(context)[1].at(at.hour, at.minute, at.second).isoformat())


def function(name: str, folder: str, op_kwargs: dict[str, Any] | None = None) -> Callable[..., object]:
    """Calls `module:function` in `folder`. Its module is imported only when the task runs."""

    def call(**context: Any) -> object:
        dates = {key: f"{{{{ {key} }}}}" for key in ("ds", "ds_nodash", "ts", "ts_nodash")}
        start, end = _interval(context)
        times: dict[str, datetime] = {"logical_date": start, "data_interval_start": start, "data_interval_end": end}
        own, given = json.loads(variables(context).render_json(to_json([dates, op_kwargs or {}])))
        module, attribute = name.split(":")
        before = os.getcwd()
        os.chdir(folder)
        sys.path.insert(0, folder)
        try:
            called = getattr(importlib.import_module(module), attribute)
            wanted = inspect.signature(called).parameters
            takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
            return called(**{k: v for k, v in (context | own | times).items() if takes_all or k in wanted} | given)
        finally:
            sys.path.remove(folder)
            os.chdir(before)

    return call
