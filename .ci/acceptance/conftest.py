"""Acceptance tests: the real binary on public data, read back by other engines."""

import json
import os
import subprocess
from pathlib import Path

import chdb
import pytest
from pyiceberg.catalog.sql import SqlCatalog

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def clickhouse(table, columns):
    return (
        chdb.query(f"SELECT {columns} FROM icebergLocal('{table.location().removeprefix('file://')}')").data().strip()
    )


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def call(self, *arguments, code=0):
        command = [os.environ["ICEBREW"], "-C", self.folder, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stdout

    def run(self, *arguments, code=0):
        return json.loads(self.call("run", "--json", *arguments, code=code))

    def sql(self, query):
        return [tuple(row.values()) for row in json.loads(self.call("sql", "--json", query))]

    def catalog(self):
        warehouse = self.folder / "warehouse"
        warehouse.mkdir(exist_ok=True)
        return SqlCatalog("icebrew", uri=f"sqlite:///{warehouse}/catalog.db", warehouse=f"file://{warehouse}")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
