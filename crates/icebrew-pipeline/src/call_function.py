"""Calls the function that the first line of input names, and prints its result as the only line of output."""

import importlib
import inspect
import json
import os
import sys
from datetime import datetime
from types import SimpleNamespace
from typing import Any

request = json.loads(sys.stdin.readline())
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def xcom_pull(task_ids: str) -> Any:
    if task_ids not in request["xcoms"]:
        raise LookupError(f"`{task_ids}` is not upstream of this task")
    if not request["xcoms"][task_ids]:
        raise ValueError(f"the value of `{task_ids}` is too large for XCom")
    return request["xcoms"][task_ids][0]


context = request["context"]
context |= {
    name: datetime.fromisoformat(context[name]) for name in context if name.endswith(("_date", "_start", "_end"))
}
instance = SimpleNamespace(**context["dag"], **context["task"], try_number=request["try_number"], xcom_pull=xcom_pull)
context |= {name: SimpleNamespace(**context[name]) for name in ("dag", "task")}
context |= {"ti": instance, "task_instance": instance}

module, name = request["function"].split(":")
function = getattr(importlib.import_module(module), name)
parameters = inspect.signature(function).parameters
takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
arguments = {name: value for name, value in context.items() if takes_all or name in parameters} | request["kwargs"]
try:
    result = {"Ok": function(**arguments)}
except Exception as error:
    # By name, so that a function needs no Airflow, and works unchanged under it.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if "AirflowSkipException" in kinds:
        print(error)
        sys.exit(99)
    if "AirflowFailException" not in kinds:
        raise
    result = {"Err": str(error)}
print(json.dumps(result, allow_nan=False), file=answer, flush=True)
