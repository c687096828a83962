"""icebrew for Airflow 3. A task's day is the day on which its run's data interval starts, in the DAG's zone."""

from icebrew.airflow.hook import IcebrewHook, table_asset
from icebrew.airflow.operators import IcebrewCheckOperator, IcebrewCopyOperator, IcebrewPushOperator, IcebrewRunOperator
from icebrew.airflow.sensors import IcebrewDayTrigger, IcebrewSourceSensor, IcebrewTableSensor

__all__ = [
    "IcebrewCheckOperator",
    "IcebrewCopyOperator",
    "IcebrewDayTrigger",
    "IcebrewHook",
    "IcebrewPushOperator",
    "IcebrewRunOperator",
    "IcebrewSourceSensor",
    "IcebrewTableSensor",
    "table_asset",
]
