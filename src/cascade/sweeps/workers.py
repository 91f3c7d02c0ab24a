"""Worker processes whose failures, even a kill for memory, cost only the task in hand."""

import math
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Self, TypeVar, cast

# Unlike the standard library's, loky's processes need no `if __name__ == "__main__"` in the caller's script.
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from cascade.errors import InputError

Task = TypeVar("Task")
Value = TypeVar("Value")


class Failure(NamedTuple):
    reason: str


class Workers:
    """Each worker is a pool of its own, since a pool that loses a process fails all of its tasks."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._threads = ThreadPoolExecutor(count)
        self._pids: dict[Any, int] = {}  # by pool
        self._is_ending = False
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(count):
            self._idle.put(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._is_ending = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        # loky's own `kill_workers` prints a traceback if a task has only just been submitted.
        for pid in list(self._pids.values()) if error else []:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._threads.shutdown()
        for pool in self._pids:
            pool.shutdown()

    def map(self, work: Callable[[Task], Value], tasks: Sequence[Task]) -> Iterator[Value | Failure]:
        """Yield each task's value or failure, in order. A single worker is this process itself."""
        if self._count == 1:
            return (_attempt(work, task) for task in tasks)
        return self._threads.map(partial(self._in_a_worker, work), tasks)

    def _in_a_worker(self, work: Callable[[Task], Value], task: Task) -> Value | Failure:
        pool = self._idle.get()
        try:
            pool = pool or self._start()
            if self._is_ending:
                return Failure("interrupted")
            return cast("Value | Failure", pool.submit(_attempt, work, task).result())
        except BrokenExecutor:
            self._pids.pop(pool, None)
            pool = None
            return Failure("its process died, perhaps for lack of memory; try fewer sweep.workers")
        finally:
            self._idle.put(pool)

    def _start(self) -> Any:
        # The workers fill the cores, so a library's own threads would only compete with them.
        threads = {name: os.environ.get(name, "1") for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")}
        pool = ProcessPoolExecutor(1, env=threads, initializer=_prepare_worker)
        self._pids[pool] = pool.submit(os.getpid).result()
        return pool


def _prepare_worker() -> None:
    # loky would take the imports and a trace for a leak, and replace the process with a warning.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    # Ctrl-C is left to the parent. Unlike SIG_IGN, a handler does not pass to a child, such as the compiler.
    signal.signal(signal.SIGINT, lambda *_: None)


def _attempt(work: Callable[[Task], Value], task: Task) -> Value | Failure:
    try:
        return work(task)
    except (InputError, OSError) as error:
        return Failure(str(error))
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}")
