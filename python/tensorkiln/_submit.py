"""The threads behind `Program.submit`."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tensorkiln._core import get_num_threads

_Result = TypeVar("_Result")


@functools.cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_num_threads(), "tensorkiln-run")


# A forked child has none of the parent's threads.
os.register_at_fork(after_in_child=_executor.cache_clear)


def submit(function: Callable[[], _Result]) -> Future[_Result]:
    return _executor().submit(function)
