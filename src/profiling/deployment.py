"""The vLLM plug-in's settings for a system that the simulator runs."""

from collections.abc import Mapping
from pathlib import Path

from cascade.config.links import Link
from cascade.config.schema import Config
from cascade.files import write_json
from cascade.serving.settings import (
    FILE_NAME,
    ClassSlo,
    EstimatorSettings,
    PluginSettings,
    ServerSettings,
    StepModelSettings,
)
from cascade.sim.system import System
from profiling.profile import read_profile

PREFILL_FILE_NAME = f"prefill_{FILE_NAME}"


def scheduler_settings(
    config: Config, system: System, slos: Mapping[str, Mapping[str, float]]
) -> PluginSettings:
    """`slos` holds each class's `ttft_s` and `tpot_s`, as `results.slo.by_name` and a summary give them."""
    classes = {name: ClassSlo(**targets) for name, targets in slos.items()}
    memory, hardware = config.memory, config.hardware
    # A profile's step times are those of the weights that it measured.
    weights = read_profile(hardware.profile).provenance if hardware.profile else hardware
    return PluginSettings(
        policy=config.policy,
        classes=classes,
        # The loosest, so that leaving out the class is no way to jump the queue.
        default_class=max(classes, key=lambda name: classes[name].ttft_s),
        estimator=EstimatorSettings(**system.estimator._asdict()),
        kv_bytes_per_token=system.kv_bytes_per_token,
        dram=Link(latency_ms=memory.dram_latency_ms, gb_s=memory.dram_gb_s),
        nvme=Link(latency_ms=memory.nvme_latency_ms, gb_s=memory.nvme_gb_s),
        server=ServerSettings(
            tensor_parallel=config.model.tensor_parallel,
            max_seqs=config.engine.slots,
            weight_dtype=weights.weight_dtype,
            kv_cache_dtype=hardware.kv_cache_dtype,
        ),
        step_model=StepModelSettings(**system.step_time.model()._asdict()),
        seed=config.seed,
    )


def write_scheduler_settings(
    folder: Path, config: Config, system: System, slos: Mapping[str, Mapping[str, float]]
) -> Path:
    """Return the path of the instances' file. Prefillers get another, since an estimator fits one width and budget."""
    if config.cluster.prefill_instances and system.prefiller:
        write_json(folder / PREFILL_FILE_NAME, scheduler_settings(config.prefiller(), system.prefiller, slos))
    else:
        (folder / PREFILL_FILE_NAME).unlink(missing_ok=True)  # an earlier run's
    path = folder / FILE_NAME
    write_json(path, scheduler_settings(config, system, slos))
    return path
