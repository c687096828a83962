"""Airflow reads this as it starts, so it must not import Airflow."""

from typing import Any


def provider_info() -> dict[str, Any]:
    behaviour = {
        "hidden-fields": ["schema", "login", "password", "port", "extra"],
        "relabeling": {"host": "Project folder"},
    }
    hook = {"hook-class-name": "icebrew.airflow.hook.IcebrewHook", "hook-name": "icebrew"}
    return {
        "package-name": "icebrew",
        "name": "icebrew",
        "description": "Builds, checks and pushes icebrew's tables, and waits for their days.",
        "connection-types": [{"connection-type": "icebrew", "ui-field-behaviour": behaviour, **hook}],
    }
