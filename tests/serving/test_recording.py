"""The recorder's timing, on a made-up engine whose steps have a time to launch and a time on the GPU."""

from pathlib import Path

import pytest

from cascade.live.recording import Step, StepTimer, recorder_flags


def recorded_ms(steps_ms, async_scheduling):
    """Follow vLLM's engine core. The GPU starts on a step as its launch begins, once it is free."""
    timer, now_s, gpu_s, ends_s, recorded = StepTimer(), 1.0, 0.0, [], []
    for number, (launch_ms, gpu_ms) in enumerate(steps_ms, 1):
        timer.scheduled(Step([], [], now_s))
        gpu_s = max(max(gpu_s, now_s) + gpu_ms / 1e3, now_s + launch_ms / 1e3)
        now_s += launch_ms / 1e3
        timer.launched(now_s)
        ends_s.append(gpu_s)
        while len(ends_s) > (async_scheduling and number < len(steps_ms)):
            now_s = max(now_s, ends_s.pop(0))
            recorded.append(timer.ended(now_s, now_s, busy=True))
    return [1e3 * (step.end_s - step.start_s) for step in recorded]


@pytest.mark.parametrize("async_scheduling", [False, True])
@pytest.mark.parametrize(
    "steps_ms",
    [
        [(8, 2), (3.3, 2), (3.3, 2), (8, 2), (3.3, 2), (8, 2)],
        [(1, 12), (8, 30), (1, 12), (1, 12), (8, 30), (1, 12)],
    ],
    ids=["launches dominate", "the GPU dominates"],
)
def test_each_step_is_charged_its_own_time(steps_ms, async_scheduling):
    assert recorded_ms(steps_ms, async_scheduling) == pytest.approx([max(step) for step in steps_ms])


def test_no_temporary_path_reaches_vllms_flags_and_so_its_compile_key():
    flags = recorder_flags(Path("scratch"), Path("scratch/scheduler.json"))
    assert [flag.startswith("--env=") for flag in flags if "scratch" in flag] == [True, True]
