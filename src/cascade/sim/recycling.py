"""A run of `load.duration_s`, which goes through the trace as often as it takes."""

import math

import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.sim.engine import Engine
from cascade.sim.system import System
from cascade.sim.workload import Slos
from cascade.traces.load import passes_for
from cascade.traces.trace import Trace

MAX_REQUESTS = 10**7


def run_load(config: Config, system: System, trace: Trace, slos: Slos) -> tuple[Engine, Trace]:
    """Return the finished engine and the trace that it ran, of which only `sent_rows` were sent.

    The engine allocates nothing, so a run that uses up its passes over the trace is done again with more.
    """
    load = config.load
    if load.duration_s is None or load.needs_times:
        return Engine.from_config(config, system, trace, slos).run(), trace
    passes = passes_for(trace, load)
    while passes * len(trace) <= MAX_REQUESTS:
        repeated = trace.repeated(passes)
        engine = Engine.from_config(config, system, repeated, slos).run()
        # Sessions start in order, so the trace lasted if the last one never did.
        session, sent = engine.requests["session"], sent_rows(engine)
        if session[sent].max() < session.max():
            return engine, repeated
        if engine.requests["rejected"][-len(trace) :].all():
            why = "as too long or by the policy's admit()" if config.policy.path else "as too long"
            raise InputError(f"every request is rejected {why}, so no time passes for load.duration_s")
        lasted_s = engine.requests["sent_s"][session == session.max()].min()
        passes = math.ceil(passes * min(max(1.25 * load.duration_s / max(lasted_s, 1e-9), 2), 16))
    raise InputError(f"load.duration_s={load.duration_s:g} would take over {MAX_REQUESTS:,} requests")


def sent_rows(engine: Engine) -> NDArray[np.int64]:
    return np.flatnonzero(engine.requests["routed"] | engine.requests["rejected"])
