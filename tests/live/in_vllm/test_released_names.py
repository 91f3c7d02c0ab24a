"""The names that a server's flags may hold, loaded as vLLM loads them."""

import pytest
from vllm.utils.import_utils import resolve_obj_by_qualname


@pytest.mark.parametrize(
    ("released", "present"),
    [
        ("cascade.serving.Scheduler", "cascade.serving.scheduler.Scheduler"),
        ("cascade.serving.AsyncScheduler", "cascade.serving.scheduler.AsyncScheduler"),
        ("cascade.serving.cpu.worker.Worker", "cascade.live.cpu.worker.Worker"),
        ("cascade.serving.throttle.ThrottledTier", "cascade.live.throttle.ThrottledTier"),
    ],
)
def test_a_released_name_gives_the_present_class(released, present):
    assert resolve_obj_by_qualname(released) is resolve_obj_by_qualname(present)
