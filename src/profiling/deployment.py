"""The vLLM plug-in's settings for a system that the simulator runs."""

from collections.abc import Mapping
from pathlib import Path

from cascade.config.links import Link
from cascade.config.schema import Config
from cascade.files import write_json
from cascade.serving.settings import FILE_NAME, ClassSlo, EstimatorSettings, PluginSettings
from cascade.sim.system import System


def scheduler_settings(
    config: Config, system: System, slos: Mapping[str, Mapping[str, float]]
) -> PluginSettings:
    """`slos` holds each class's `ttft_s` and `tpot_s`, as `results.slo.by_name` and a summary give them."""
    classes = {name: ClassSlo(**targets) for name, targets in slos.items()}
    memory = config.memory
    return PluginSettings(
        policy=config.policy,
        classes=classes,
        # The loosest, so that leaving out the class is no way to jump the queue.
        default_class=max(classes, key=lambda name: classes[name].ttft_s),
        estimator=EstimatorSettings(**system.estimator._asdict()),
        kv_bytes_per_token=system.kv_bytes_per_token,
        dram=Link(latency_ms=memory.dram_latency_ms, gb_s=memory.dram_gb_s),
        nvme=Link(latency_ms=memory.nvme_latency_ms, gb_s=memory.nvme_gb_s),
    )


def write_scheduler_settings(
    folder: Path, config: Config, system: System, slos: Mapping[str, Mapping[str, float]]
) -> Path:
    path = folder / FILE_NAME
    write_json(path, scheduler_settings(config, system, slos))
    return path
