"""Prints the seconds that Feast takes to materialize FILE to the Redis at ADDRESS."""

import sys
import tempfile
import time
from datetime import UTC, datetime

import pyarrow.parquet as pq
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.types import Float64

if __name__ == "__main__":
    file, address = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        config = RepoConfig(
            project="race",
            provider="local",
            registry=f"{folder}/registry.db",
            offline_store={"type": "duckdb"},
            online_store={"type": "redis", "connection_string": address},
            entity_key_serialization_version=3,
        )
        store, key = FeatureStore(config=config), Entity(name="user_id", value_type=ValueType.INT64)
        features = [Field(name=name, dtype=Float64) for name in pq.read_schema(file).names[2:]]
        source = FileSource(path=file, timestamp_field="timestamp")
        store.apply([key, FeatureView(name="history", entities=[key], schema=features, source=source)])
        started = time.perf_counter()
        store.materialize(datetime(2000, 1, 1, tzinfo=UTC), datetime.now(UTC))
        print(time.perf_counter() - started)
