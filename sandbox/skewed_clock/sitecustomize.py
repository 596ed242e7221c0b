"""Shifts the wall clock of a Python that has this folder on its PYTHONPATH. The monotonic clock does not change."""

import ctypes
import gc
import os
import time
from datetime import datetime, tzinfo

_SECONDS = float(os.environ["SANDBOX_CLOCK_SKEW"])
_real_time_ns = time.time_ns


def _time_ns() -> int:
    return _real_time_ns() + round(_SECONDS * 1e9)


def _time() -> float:
    return _time_ns() / 1e9


def _now(cls: type[datetime], tz: tzinfo | None = None) -> datetime:
    return cls.fromtimestamp(_time(), tz)


time.time, time.time_ns = _time, _time_ns
# datetime is a C type that refuses assignment, and a subclass in its place would break libraries' type checks.
gc.get_referents(datetime.__dict__)[0]["now"] = classmethod(_now)
ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime))
