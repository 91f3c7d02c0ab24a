"""The size of a fleet if the real one is slower than the simulated one."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from cascade.config.schema import Config, HardwareConfig
from cascade.files import read_json
from cascade.planning.bound import repeats_prefixes
from cascade.planning.demand import Demand
from cascade.planning.fleet import Fleet
from cascade.planning.search import fewest_passing
from cascade.sim.system import System
from profiling.corrections import DEFAULT_FILE, Corrections, corrected, read_calibration, uses_kernel_data
from profiling.systems import load_system

_SEE_CACHES = ("cache_aware", "prefill_load", "dynamo", "cache_first")  # where `cascade route` can only guess


class Doubt(NamedTuple):
    """One way in which the real fleet may differ."""

    label: str
    ttft_error: float = 0.0  # steps that are bound by arithmetic, as prefills are, take this share longer
    tpot_error: float = 0.0  # and so do those bound by memory, as decodes are
    as_picker: bool = False  # requests are routed as by `cascade route`


class _Error(msgspec.Struct):
    group: str
    calibration: str
    metric: str
    median: float
    p90: float


class _Published(msgspec.Struct):
    errors: list[_Error]


def doubts(fleet: Fleet, demand: Demand) -> list[Doubt]:
    config, found = fleet.config, list(_known_errors(fleet.config.hardware))
    guesses = config.cluster.router in _SEE_CACHES and repeats_prefixes(demand.trace)
    if fleet.instances > 1 and not fleet.prefill_instances and (guesses or lacks_picker(config)):
        found.append(Doubt("Routed as `cascade route` does", as_picker=True))
    return found


def lacks_picker(config: Config) -> bool:
    """Whether the policy replaces the router with a rule that only the simulator has."""
    cluster = config.cluster
    return config.policy.route_by_load and cluster.router == "cache_aware" and cluster.instances > 1


def size_under(doubt: Doubt, fleet: Fleet, demand: Demand) -> Fleet | None:
    """Return the smallest such fleet that still meets the demand. Prefillers keep their share of it."""
    changes = (
        {"policy.route_by_load": False, "cluster.prefix_index": "approximate"} if doubt.as_picker else {}
    )
    system = _slowed(load_system(fleet.config), fleet.config, doubt)

    def passes(count: int) -> bool:
        return demand.is_met_by(fleet.scaled(count).config.changed(changes), system)

    count = fewest_passing(passes, fleet.instances, demand.max_instances, math.ceil(fleet.instances / 8))
    return fleet.scaled(count) if count else None


def _known_errors(hardware: HardwareConfig) -> Iterator[Doubt]:
    if hardware.calibration not in ("none", "default"):
        own = read_calibration(hardware.calibration)
        if own.ttft_error is not None and own.tpot_error is not None:
            yield Doubt("Your calibration's median error", own.ttft_error, own.tpot_error)
            return
    calibration = "none" if hardware.calibration == "none" else "default"
    errors = read_json(DEFAULT_FILE, _Published).errors
    overall = {e.metric: e for e in errors if (e.group, e.calibration) == ("All points", calibration)}
    where = "on published GPU measurements" if uses_kernel_data(hardware) else "of kernel data, as a stand-in"
    yield Doubt(f"The median error {where}", overall["ttft"].median, overall["tpot"].median)
    yield Doubt(f"The p90 error {where}", overall["ttft"].p90, overall["tpot"].p90)


def _slowed(system: System, config: Config, doubt: Doubt) -> System:
    slower = Corrections(
        prefill_factor=1 + doubt.ttft_error,
        decode_factor=1 + doubt.tpot_error,
        context_factor=1 + doubt.tpot_error,
        api_request_ms=1e3 * system.api_request_s,  # these two replace the system's own
        api_token_us=1e6 * system.api_token_s,
    )
    return corrected(system, config, slower)
