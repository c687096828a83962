"""Calls the function of a feature set on one day's inputs, which are Arrow files in a folder."""

import importlib
import inspect
import sys
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa

name, day, end, folder = sys.argv[1:]
module, function_name = name.split(":")
# Cached bytecode is trusted by size and whole seconds, so it can miss an edit.
sys.dont_write_bytecode = True
function = getattr(importlib.import_module(module), function_name)
arguments = {file.stem: pa.ipc.open_stream(pa.memory_map(str(file))).read_all() for file in Path(folder).iterdir()}
if "day" in inspect.signature(function).parameters:
    arguments["day"] = date.fromisoformat(day)
if "timestamp" in inspect.signature(function).parameters:
    arguments["timestamp"] = datetime.fromisoformat(end)
frame = function(**arguments)
if type(frame).__module__.startswith("pandas"):
    frame = pa.Table.from_pandas(frame, preserve_index=any(frame.index.names))
batches = pa.RecordBatchReader.from_stream(frame)
with pa.ipc.new_stream(f"{folder}/output", batches.schema) as output:
    for batch in batches:
        output.write(batch)
