"""Given the simulator's latencies, on a clock that never waits, the sender sends at the simulator's times."""

import asyncio
import random
import selectors
from dataclasses import replace

import numpy as np
import pytest

from cascade.live.sender import send_all
from cascade.sim.recycling import run_load, sent_rows
from cascade.traces.load import schedule
from cascade.traces.turns import Turns
from support.cases import Req, make_config, make_slos, make_system, make_trace


class SkippingSelector(selectors.DefaultSelector):
    now_s = 1000.0

    def select(self, timeout=None):
        self.now_s += timeout  # None, which would hang a real loop, fails here
        return []


def virtual_loop():
    loop = asyncio.SelectorEventLoop(selector := SkippingSelector())
    loop.time = lambda: selector.now_s
    return loop


def random_sessions(rng):
    """Turns fork and join, some have no think time, and some are too long to serve."""
    times_s = sorted(3 + 2 * rng.random() for _ in range(30))
    lengths = [10**6 if rng.random() < 0.1 else rng.randint(1, 200) for _ in times_s]
    requests = [
        Req(s, n, rng.randint(0, 40), session=rng.randrange(7)) for s, n in zip(times_s, lengths, strict=True)
    ]
    links = [
        (r, earlier, rng.choice([0, np.nan, rng.random(), 9]))
        for r in range(len(requests))
        for earlier in range(r)
        if requests[r].session == requests[earlier].session and rng.random() < 0.5
    ]
    return requests, replace(make_trace(requests), turns=Turns(*map(np.array, zip(*links, strict=True))))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "load",
    [
        {"speedup": 2},
        {"turns": "after_reply", "speedup": 2},
        {"turns": "after_reply", "max_idle_s": 0.1, "duration_s": 1.5},
        {"concurrency": 2},
        {"concurrency": 3, "turns": "recorded", "duration_s": 9},
        {"concurrency": 3, "duration_s": 60},
        {"concurrency": 9, "duration_s": 20, "max_idle_s": 0.5},
        {"rate_rps": 2, "burstiness": 0.5, "duration_s": 20},
        {"rate_rps": 9, "concurrency": 2, "max_idle_s": 0.5},
    ],
    ids=str,
)
def test_it_sends_what_the_simulator_sends_and_when(load, seed):
    requests, trace = random_sessions(random.Random(seed))
    config = make_config(seed=seed, load=load, cluster={"instances": 2})
    engine, repeated = run_load(config, make_system(config), trace, make_slos(requests))
    sent_s, rows = engine.requests["sent_s"], sent_rows(engine).tolist()
    e2e_s = np.nan_to_num(engine.requests["finish_s"] - sent_s)
    called_s = {}

    async def send(row):
        called_s[row] = asyncio.get_running_loop().time()
        await asyncio.sleep(e2e_s[row])

    planned = schedule(repeated if config.load.rate_rps else trace, config.load, seed)
    recycles = bool(config.load.duration_s and config.load.ignores_times)
    with asyncio.Runner(loop_factory=virtual_loop) as runner:
        zero_s, arrival_s = runner.run(send_all(planned, config.load.concurrency, send, lambda: recycles))
    assert arrival_s == pytest.approx({row: sent_s[row] for row in rows}, abs=1e-7)
    assert {row: s - zero_s for row, s in called_s.items()} == pytest.approx(arrival_s, abs=1e-7)
    assert (rows[-1] >= len(trace)) == (config.load.duration_s is not None and not config.load.needs_times)
