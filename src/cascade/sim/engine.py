"""The simulator's one interface."""

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from cascade.config.schema import Config, PolicyConfig
from cascade.policy.own import OwnRules
from cascade.sim import hbm, log, loop, native
from cascade.sim.build import build
from cascade.sim.cluster import Cluster, cluster_of
from cascade.sim.log import EventLog, LogFilter
from cascade.sim.system import System
from cascade.sim.workload import Slos, Workload, workload_of
from cascade.traces.trace import Trace
from cascade.traces.tree import BLOCK_TOKENS

if TYPE_CHECKING:
    from cascade.sim.own_rules import FileRules

_NO_LOG = LogFilter()


def load_code(policy: PolicyConfig, seed: int = 0) -> None:
    """Compile or load now what the first `Engine` with this policy would."""
    native.load()
    if policy.path:
        _file_rules(policy, seed)


def _file_rules(policy: PolicyConfig, seed: int) -> "FileRules":
    from cascade.sim.own_rules import FileRules  # it imports Numba, which is slow

    return FileRules(policy, seed)


class InstanceLoad(NamedTuple):
    """What a router can see of an instance."""

    waiting: int
    pending_tokens: int  # that its prefills have yet to compute
    decodes: int
    context_tokens: int  # summed over the decodes


class Engine:
    """One run of a workload on a cluster.

    Call `run`, and then read the columns of `requests` and `instances`. A caller that routes requests
    itself, or reacts to replies, uses `add_request` and `replies` instead.
    With `compiled=False` the same code runs as plain Python, for a debugger to step through.
    """

    def __init__(
        self, cluster: Cluster, workload: Workload, logged: LogFilter = _NO_LOG, *, compiled: bool = True
    ) -> None:
        self._label = cluster.policy.name
        self._file = _file_rules(cluster.policy, workload.seed) if cluster.policy.path else None
        self.state = build(cluster, workload, self._file.rules if self._file else OwnRules(), logged)
        if self._file:
            self._file.attach(self.state, workload.trace)
        self.requests, self.instances = self.state.requests, self.state.instances
        self.now_s = 0.0
        self._loop = native.NativeLoop(self.state) if compiled else loop
        self._logged = [log.drain(self.state.log)]
        self._is_logging = logged != _NO_LOG

    @classmethod
    def from_config(
        cls, config: Config, system: System, trace: Trace, slos: Slos, logged: LogFilter = _NO_LOG
    ) -> Self:
        return cls(cluster_of(config, system), workload_of(config, system, trace, slos), logged)

    def run(self, until_s: float = math.inf) -> Self:
        """Run up to just before `until_s`, or by default until every request has ended. It passes over replies."""
        with ExitStack() as stack:
            progress = None
            if sys.stderr.isatty():
                from tqdm import tqdm  # only then, since it is slow to import

                bar = tqdm(total=len(self.requests), desc=self._label, unit=" requests", delay=1)
                progress = stack.enter_context(bar)
            while self._advance(until_s) != loop.REACHED:
                if progress is not None:
                    progress.update(self.state.arrivals.ended - progress.n)
        return self

    def add_request(self, r: int, instance: int, deadline_s: float, reply_delay_s: float = 0.0) -> None:
        """Give row `r`, which the workload left unsent, to an instance now. `replies` will yield it."""
        request = self.requests[r]
        if request.sent_s < math.inf:
            raise ValueError(f"request {r} has been sent already")
        if request.input_tokens + request.output_tokens > self.instances[instance].longest_tokens:
            raise ValueError(f"request {r} is too long for instance {instance}")
        request.sent_s = request.arrival_s = self.now_s
        request.instance, request.deadline_s, request.reply_delay_s = instance, deadline_s, reply_delay_s
        request.added = True
        self._loop.arrive(self.state, r)
        self._collect()

    def replies(self, until_s: float = math.inf) -> Iterator[int]:
        """Run as `run` does, but stop to yield each added request when its reply comes, at `now_s`."""
        while (r := self._advance(until_s)) != loop.REACHED:
            if r != loop.PAUSED:
                self.now_s = float(self.requests[r].key)
                yield r

    def load(self, instance: int) -> InstanceLoad:
        state = np.asarray(self.instances)[instance]
        waiting, decodes = state["tier1"]["count"] + state["tier2"]["count"], state["decoding"]["count"]
        return InstanceLoad(*map(int, (waiting, state["pending_tokens"], decodes, state["context_tokens"])))

    def cached_tokens(self, r: int, instance: int) -> int:
        """How much of a request's prompt is in an instance's HBM."""
        return BLOCK_TOKENS * int(
            hbm.lookup(self.state.hbm, self.instances[instance], self.requests[r], False)
        )

    def log(self) -> EventLog:
        """All that has been logged so far."""
        return EventLog(*map(np.concatenate, zip(*self._logged, strict=True)))

    def _advance(self, until_s: float) -> int:
        outcome = self._loop.advance(self.state, until_s)
        self._collect()
        if outcome == loop.REACHED:
            self.now_s = max(self.now_s, until_s)
            if until_s == math.inf and (stuck := self.instances["num_requests"].sum()):
                raise RuntimeError(f"the engine stopped with {stuck} requests unfinished, which is a bug")
        return outcome

    def _collect(self) -> None:
        """Take up what the loop could not do itself: a mistake in a user's rule, and the log's buffers."""
        if self._file:
            self._file.raise_mistake()
        if self._is_logging:
            self._logged.append(log.drain(self.state.log))
