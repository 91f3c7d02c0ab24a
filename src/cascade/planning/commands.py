"""The commands that start a simulated fleet. The flags are those of vLLM 0.33 and 0.35."""

import json
import shlex
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from cascade.config.compose import to_override
from cascade.config.schema import Config, PolicyConfig
from cascade.policy.own_file import ROUTING_RULES, PolicyFile
from cascade.policy.routing import OWN, ROUTERS
from cascade.policy.switches import router_of
from cascade.serving.settings import FILE_NAME
from cascade.sim.cluster import longest_tokens
from cascade.sim.system import System
from cascade.traces.tree import BLOCK_TOKENS
from profiling import footprint
from profiling.checkpoints.files import find_config, shipped
from profiling.deployment import PREFILL_FILE_NAME

_HOST, _FIRST_PORT = "127.0.0.1", 8000
# Those that have the shapes and the context of the built-in models.
_CHECKPOINTS = {
    "qwen25_72b": "Qwen/Qwen2.5-72B-Instruct",
    "llama3_70b": "meta-llama/Llama-3.1-70B-Instruct",
    "llama3_405b": "meta-llama/Llama-3.1-405B-Instruct",
}
# The precisions to which vLLM can quantize all of a 16-bit checkpoint as it loads it.
_ONLINE_QUANTIZATION = {"fp8": "fp8_per_tensor", "mxfp4": "mxfp4"}


class Commands(NamedTuple):
    """Each is one line for a shell."""

    vllm: str  # of an instance, or of a decoder
    prefill_vllm: str | None
    router: str | None
    notes: list[str]  # what no flag can do, and so is left to the operator


def checkpoint_of(model_name: str, model_config: str | None) -> str:
    """Return the MODEL of `vllm serve`. `model_config` is the key as the user gave it."""
    if model_config is None:
        return _CHECKPOINTS.get(model_name, model_name)
    path = find_config(model_config)
    on_the_hub = {file: name for name, file in shipped().items()}
    return on_the_hub.get(path) or (str(path.parent.absolute()) if path.name == "config.json" else model_name)


def commands(config: Config, system: System, checkpoint: str, folder: Path) -> Commands:
    """`folder` is where the plug-in's settings are written."""
    folder, notes = folder.absolute(), list(_notes(config, checkpoint))
    if not (config.cluster.prefill_instances and system.prefiller):
        return Commands(_serve(config, system, checkpoint, folder / FILE_NAME), None, _route(config), notes)
    decoder = _serve(config, system, checkpoint, folder / FILE_NAME, "kv_consumer")
    prefiller = _serve(
        config.prefiller(), system.prefiller, checkpoint, folder / PREFILL_FILE_NAME, "kv_producer"
    )
    return Commands(decoder, prefiller, None, notes)


def needs_plugin(policy: PolicyConfig) -> bool:
    return policy != PolicyConfig(name=policy.name)


def served_router(config: Config) -> str:
    """The picker's `router`. It takes a file's route() from `policy.path`, and lacks the rule of `route_by_load`."""
    policy = replace(config.policy, route_by_load=False)
    rule = router_of(config.cluster.router, policy, has_own_route="route" in _rules(config))
    return config.cluster.router if rule == OWN else ROUTERS[rule]


def _rules(config: Config) -> set[str]:
    policy = config.policy
    return set(PolicyFile(policy.path, policy.params, config.seed).rules) if policy.path else set()


def _serve(
    config: Config, system: System, checkpoint: str, settings: Path, nixl_role: str | None = None
) -> str:
    model, engine = config.model, config.engine
    fits_context = longest_tokens(config, system) >= model.context_tokens
    words: list[object] = [
        *("vllm", "serve", checkpoint, "--host", _HOST),
        *("--tensor-parallel-size", model.tensor_parallel),
        *(["--enable-expert-parallel"] if model.expert_parallel else []),
        *_precision(config),
        # vLLM does not start unless its KV cache holds one request of this length.
        *("--max-model-len", model.context_tokens if fits_context else "auto"),
        *("--max-num-batched-tokens", config.most_tokens),
        *("--max-num-seqs", engine.slots),
        *("--gpu-memory-utilization", config.hardware.gpu_memory_utilization),
        "--async-scheduling" if engine.async_scheduling else "--no-async-scheduling",
        "--enable-prefix-caching" if engine.prefix_caching else "--no-enable-prefix-caching",
    ]
    graph_tokens = min(engine.cudagraph_tokens, config.most_tokens)
    words += ["--max-cudagraph-capture-size", graph_tokens] if graph_tokens else ["--enforce-eager"]
    if config.memory.hbm_tokens:  # vLLM keeps one block back
        words += [
            "--block-size",
            BLOCK_TOKENS,
            "--num-gpu-blocks-override",
            system.hbm_tokens // BLOCK_TOKENS + 1,
        ]
    if needs_plugin(config.policy):
        scheduler = "AsyncScheduler" if engine.async_scheduling else "Scheduler"
        words += ["--scheduler-cls", f"cascade.serving.{scheduler}"]
        words += ["--additional-config", json.dumps({"cascade": str(settings)})]
    if connector := _connector(config, settings.with_name("kv_cache"), nixl_role):
        words += ["--kv-transfer-config", json.dumps(connector)]
    return shlex.join(map(str, words))


def _precision(config: Config) -> Iterator[str]:
    weights, kv = config.hardware.weight_dtype, config.hardware.kv_cache_dtype
    stored = config.model.checkpoint
    if kv == "float32":  # as profiled on a CPU
        yield from ("--dtype", kv)
    elif weights == "bfloat16":
        yield from ("--dtype", weights)
    elif stored.weight_dtype == "bfloat16" and weights in _ONLINE_QUANTIZATION:
        yield from ("--quantization", _ONLINE_QUANTIZATION[weights])
    # `auto` is the type of the activations, unless the checkpoint names another.
    yield from ("--kv-cache-dtype", kv if "fp8" in (kv, stored.kv_cache_dtype) else "auto")


def _connector(config: Config, disk: Path, nixl_role: str | None) -> dict[str, Any] | None:
    memory = config.memory
    connectors: list[dict[str, Any]] = []
    if nixl_role:
        connectors.append({"kv_connector": "NixlConnector", "kv_role": nixl_role})
    if memory.dram_gb:
        tiers: dict[str, Any] = {"cpu_bytes_to_use": round(memory.dram_gb * 1e9)}
        if memory.nvme_gb:
            tiers |= {
                "spec_name": "TieringOffloadingSpec",
                "secondary_tiers": [{"type": "fs", "root_dir": str(disk)}],
            }
        offloading: dict[str, Any] = {"kv_connector": "OffloadingConnector"}
        if needs_plugin(config.policy) and not _limits_of_restores(config):
            offloading = {
                "kv_connector": "BudgetOffloadingConnector",
                "kv_connector_module_path": "cascade.serving",
            }
        connectors.append(offloading | {"kv_role": "kv_both", "kv_connector_extra_config": tiers})
    if len(connectors) > 1:
        both = {"connectors": connectors}
        return {"kv_connector": "MultiConnector", "kv_role": "kv_both", "kv_connector_extra_config": both}
    return connectors[0] if connectors else None


def _limits_of_restores(config: Config) -> str | None:
    """Say why Cascade's connector cannot serve this fleet's pools, if it cannot."""
    if config.cluster.prefill_instances:
        return "does not work beside NIXL"
    is_plain = not (footprint.window_tokens(config.model) or footprint.state_bytes(config.model))
    return None if is_plain else "needs full attention in every layer"


def _route(config: Config) -> str:
    cluster, policy = config.cluster, config.policy
    endpoints = ",".join(f"http://{_HOST}:{_FIRST_PORT + each}" for each in range(cluster.instances))
    words = ["cascade", "route", f"endpoints=[{endpoints}]", f"router={served_router(config)}"]
    if _rules(config).intersection(ROUTING_RULES):
        keys: dict[str, object] = {"policy.path": policy.path, "seed": config.seed}
        keys |= {f"policy.params.{name}": value for name, value in policy.params.items()}
        words += starmap(to_override, keys.items())
    words += [f"poll_s={cluster.signal_delay_s}"] if cluster.signal_delay_s else []
    return shlex.join([*words, "envoy.binary=envoy"])


def _notes(config: Config, checkpoint: str) -> Iterator[str]:
    model, memory, weights = config.model, config.memory, config.hardware.weight_dtype
    stored = model.checkpoint.weight_dtype
    is_online = stored == "bfloat16" and weights in _ONLINE_QUANTIZATION
    if weights != stored and not is_online and not config.hardware.profile:
        yield (
            f"The weights were simulated in {weights}, to which vLLM cannot convert {checkpoint}. "
            f"Name a checkpoint in {weights} with checkpoint=MODEL, or plan with preset=vllm."
        )
    if model.name == "qwen25_72b" and model.kv_heads != 8:
        yield f"The model was simulated with {model.kv_heads} KV heads, and the released one has 8: use preset=vllm."
    if memory.nvme_gb and not memory.dram_gb:
        yield "vLLM reaches a disk only through a DRAM pool, so the command leaves the NVMe pool out."
    elif memory.nvme_gb:
        yield f"Point root_dir at {memory.nvme_gb:,g} GB of NVMe for each instance. vLLM does not cap its size."
    if memory.dram_gb and memory.pools == "shared" and config.cluster.instances > 1:
        yield "The pools were simulated as shared, and each of these servers keeps its own: see memory.pools=local."
    if memory.dram_gb and needs_plugin(config.policy) and (reason := _limits_of_restores(config)):
        yield (
            f"Cascade's connector {reason}, so the command has vLLM's own. Unlike the simulation, it looks "
            "for a prefix in the pools only at dispatch, and bounds no restore."
        )
    if config.cluster.prefill_instances:
        yield (
            "`cascade route` does not separate prefill from decode, so put a router that does, such as llm-d's, "
            "in front. Each server on a host needs its own VLLM_NIXL_SIDE_CHANNEL_PORT."
        )
