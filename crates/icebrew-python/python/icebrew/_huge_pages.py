"""Loads the native module. Its allocator turns huge pages off for the whole process, which this undoes."""

import ctypes
import sys
from importlib import import_module

PR_SET_THP_DISABLE, PR_GET_THP_DISABLE = 41, 42

if sys.platform == "linux":
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
    were_on = prctl(PR_GET_THP_DISABLE, zero, zero, zero, zero) == 0
    import_module("icebrew._native")
    if were_on:
        prctl(PR_SET_THP_DISABLE, zero, zero, zero, zero)
