"""`AsyncScheduler` in a real server of each release, on the timed executor."""

import pandas as pd
import pytest

from cascade.cli.main import main
from cascade.live import server
from support.served import Client
from support.timed import PYTHONS, SLOW_INSTANCE, timed_server

# Requests come 2 s apart and meet an idle server, but for a burst whose replies outgrow the KV cache.
ALONE = [(0, 300, 2), (2, 1500, 5), (4, 700, 10)]
BURST = [(6, 1800, 4), *((6.3 + n / 100, 200 + n, 90) for n in range(9))]
KEYS = [*SLOW_INSTANCE, "trace.path=trace.csv", "memory.hbm_tokens=2304", "model.context_tokens=2048"]
KEYS += ["policy=cascade", "slo.ttft_s=5", "slo.tpot_s=1"]


@pytest.mark.parametrize("release", PYTHONS)
def test_the_async_scheduler_serves_as_simulated(release):
    trace = pd.DataFrame(ALONE + BURST, columns=["time_s", "input_tokens", "output_tokens"])
    trace.to_csv("trace.csv", index=False)
    with timed_server("simulated", KEYS, release=release) as port:
        assert release in server.get(port, "/version")
        assert main(["replay", *KEYS, f"server.url={server.url(port)}", "out=live"]) == 0
        client = Client(port)
        client.await_idle()
        assert client.metric("cascade:budget_seconds_count") >= len(trace)
        assert client.metric("cascade:preemptions_total", "decode") > 0

    live, simulated = (pd.read_parquet(f"{side}/requests.parquet") for side in ("live", "simulated"))
    assert (live.status == "completed").all()
    assert live.output_tokens.tolist() == trace.output_tokens.tolist()
    # The machine can only add to a lone request's time. How little it adds is for `validate_timed` to measure.
    alone = slice(len(ALONE))
    assert (live.e2e_s[alone] >= simulated.e2e_s[alone]).all()
    assert live.e2e_s.max() == pytest.approx(simulated.e2e_s.max(), rel=0.25)
