"""Prints the seconds that Feast takes for JOB on the history in FOLDER, with the Redis at ADDRESS.

The job `serve` serves on PORT until it is stopped.
"""

import sys
import tempfile
import time
from datetime import UTC, datetime
from statistics import median

import pandas as pd
import pyarrow.parquet as pq
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.types import Float64

if __name__ == "__main__":
    job, project, address, *port = sys.argv[1:]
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
        source = FileSource(path=f"{project}/history.parquet", timestamp_field="timestamp")
        features = [Field(name=name, dtype=Float64) for name in pq.read_schema(source.path).names[2:]]
        store.apply([key, FeatureView(name="history", entities=[key], schema=features, source=source)])
        if job == "serve":
            # By default it would restart its worker every 1,000 requests.
            store.serve("127.0.0.1", int(port[0]), max_requests=0)
        names, times = [f"history:{feature.name}" for feature in features], []
        labels = pd.read_parquet(f"{project}/labels.parquet").rename(columns={"ts": "event_timestamp"})
        for turn in range(500 if job.isdigit() else 1):
            started = time.perf_counter()
            if job == "push":
                store.materialize(datetime(2000, 1, 1, tzinfo=UTC), datetime.now(UTC))
            elif job == "join":
                store.get_historical_features(labels, names).to_df()
            else:
                store.get_online_features(names, [{"user_id": turn + n} for n in range(int(job))]).to_dict()
            times.append(time.perf_counter() - started)
        print(median(times))
