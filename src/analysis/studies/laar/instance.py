"""One simulated instance that takes requests as they come. Only this file knows the engine's state."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.sim import hbm
from cascade.sim.build import build
from cascade.sim.run import compiled_advance
from cascade.sim.system import System
from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS, unshared_tree
from profiling.accuracy.outcomes import Outcome


class Instance:
    """The engine's rows are made in advance: `attempts` for each request, which share its prompt's blocks."""

    def __init__(self, config: Config, system: System, outcomes: Sequence[Outcome], attempts: int) -> None:
        trace = _trace(outcomes, attempts)
        # Each attempt brings its deadline, and the SLO on TTCA sets no TPOT.
        self._sim = sim = build(config, system, trace, np.zeros(len(trace)), math.inf)
        if sim.requests["rejected"].any():
            raise InputError(f"{config.model.name} was profiled with too short a context for its queries")
        self._attempts = attempts
        # Called for every step, so without Numba's dispatch on types, which would take most of the time.
        advance = cast(Any, compiled_advance(sim))
        self._advance = advance.get_overload(advance.signatures[0])
        self._arrival_s, self._deadline_s, self._finish_s = (
            sim.requests[column] for column in ("arrival_s", "deadline_s", "finish_s")
        )
        self._wakes_s, self._unfinished = sim.clock["time_s"], sim.instances["num_requests"]
        self._state = np.asarray(sim.instances)[0]
        self._rows: list[int] = []
        self.wake_s = math.inf  # when `step` is next due

    def submit(self, request: int, attempt: int, now_s: float, deadline_s: float) -> None:
        """`attempt` counts from 0, and `now_s` is no later than `wake_s`."""
        row = request * self._attempts + attempt
        self._arrival_s[row], self._deadline_s[row] = now_s, deadline_s
        self._rows.append(row)
        self._run(row, row + 1, now_s)

    def step(self) -> list[int]:
        """End the step under way and start the next. Returns the requests that have finished."""
        self._run(0, 0, math.nextafter(self.wake_s, math.inf))
        if self._unfinished.item(0) == len(self._rows):
            return []
        finished = [row for row in self._rows if not math.isnan(self._finish_s.item(row))]
        for row in finished:
            self._rows.remove(row)
        return [row // self._attempts for row in finished]

    def waiting(self) -> int:
        return int(self._state["tier1"]["count"] + self._state["tier2"]["count"])

    def load(self) -> tuple[int, int, int]:
        """The prefill tokens that are pending, the decodes, and the sum of their contexts."""
        state = self._state
        return int(state["pending_tokens"]), int(state["decoding"]["count"]), int(state["context_tokens"])

    def cached_tokens(self, request: int) -> int:
        sim = self._sim
        return BLOCK_TOKENS * int(
            hbm.lookup(sim.hbm, sim.instances[0], sim.requests[request * self._attempts])[0]
        )

    def _run(self, start: int, stop: int, until_s: float) -> None:
        self._advance(self._sim, start, stop, until_s)
        self.wake_s = self._wakes_s.item(1)


def _trace(outcomes: Sequence[Outcome], attempts: int) -> Trace:
    request = np.arange(len(outcomes)).repeat(attempts)
    inputs, outputs = np.array([(outcome.input_tokens, outcome.output_tokens) for outcome in outcomes]).T
    return Trace(
        name="lookups",
        arrival_s=np.zeros(len(request)),
        input_tokens=inputs[request],
        output_tokens=outputs[request],
        class_id=np.zeros(len(request), np.int32),
        conversation=request,
        tree=unshared_tree(inputs, request),
        classes=("lookup",),
        synthetic=True,
        checksums={},
    )
