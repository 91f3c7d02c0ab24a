"""Usage: python -m cascade.live.timed FOLDER [MODEL] [FLAG ...]

Starts `vllm serve` on 127.0.0.1 with no weights and no tokenizer. Steps take the times, and the KV cache has the size,
of the instance that `cascade simulate out=FOLDER` simulated.

Without MODEL the server is that instance, and runs the plug-in on FOLDER/scheduler.json. Flags that are given win.
With MODEL the arguments are those of your own `vllm serve` command, and nothing else is taken from FOLDER.
"""

import json
import sys
from pathlib import Path

from cascade.config.schema import Config
from cascade.errors import InputError
from cascade.files import cache_dir, digest, write_json
from cascade.live.launch import serve
from cascade.live.timed.simulated import FOLDER_VARIABLE, read_simulated
from cascade.serving.settings import FILE_NAME
from cascade.traces.tree import BLOCK_TOKENS

_FLAGS = (
    "--distributed-executor-backend=cascade.live.timed.executor.TimedExecutor",
    "--skip-tokenizer-init",
    "--enforce-eager",
    f"--block-size={BLOCK_TOKENS}",
)
_ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "OMP_NUM_THREADS": "1",
    "TORCH_COMPILE_DISABLE": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # safe with no GPU, and the engine need not import vLLM again
}


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        sys.exit(__doc__)
    folder, flags = Path(arguments[0]).absolute(), arguments[1:]
    simulated = read_simulated(folder)
    if simulated.config.memory.dram_gb or simulated.config.memory.nvme_gb:
        print("note: the simulation had DRAM or NVMe pools, and a timed server has none", file=sys.stderr)
    if not flags or flags[0].startswith("-"):
        flags = [*_as_simulated(simulated.config, folder), *flags]
    blocks = simulated.system.hbm_tokens // BLOCK_TOKENS + 1  # vLLM keeps one for itself
    defaults = [*_FLAGS, f"--num-gpu-blocks-override={blocks}"]
    serve(flags[0], [*defaults, *flags[1:]], _ENVIRONMENT | {FOLDER_VARIABLE: str(folder)})


def _as_simulated(config: Config, folder: Path) -> list[str]:
    """Return the arguments of `vllm serve` for one instance of the simulation."""
    engine = config.engine
    return [
        str(_weightless_model(config)),
        f"--served-model-name={config.model.name}",
        f"--tensor-parallel-size={config.model.tensor_parallel}",
        f"--kv-cache-dtype={'fp8' if config.hardware.kv_cache_dtype == 'fp8' else 'auto'}",
        f"--max-num-batched-tokens={config.most_tokens}",
        f"--max-num-seqs={engine.slots}",
        f"--{'' if engine.async_scheduling else 'no-'}async-scheduling",
        f"--{'' if engine.prefix_caching else 'no-'}enable-prefix-caching",
        f"--scheduler-cls=cascade.serving.{'Async' if engine.async_scheduling else ''}Scheduler",
        f"--additional-config={json.dumps({'cascade': str(folder / FILE_NAME)})}",
    ]


def _weightless_model(config: Config) -> Path:
    """Return a folder that has only a config.json: a Llama of the model's shape."""
    model = config.model
    content: dict[str, object] = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "float32" if config.hardware.kv_cache_dtype == "float32" else "bfloat16",
        "num_hidden_layers": model.layers,
        "hidden_size": model.heads * model.head_dim,  # Llama's config insists on a multiple of the heads
        "intermediate_size": model.intermediate_size,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "vocab_size": model.vocab_size,
        "max_position_embeddings": model.context_tokens,
    }
    if config.hardware.weight_dtype != "bfloat16":
        # The plug-in checks the precision, and this method's name is that of checkpoints in any of them.
        content["quantization_config"] = {"quant_method": "compressed-tensors", "config_groups": {}}
    folder = cache_dir() / "timed_models" / digest(content)
    write_json(folder / "config.json", content)
    return folder


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except InputError as error:
        sys.exit(f"error: {error}")
