"""`python -m cascade.live.launch [MODEL] [FLAG ...]`: `vllm serve` on 127.0.0.1, with telemetry off.

With a GPU it runs vLLM's stock kernels, and without one those of `cascade.live.cpu`.
Flags and environment variables that are given win over those set here.
One flag is its own: `--env=NAME=VALUE` sets a variable for the server.
"""

import os
import subprocess
import sys
from pathlib import Path

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENV_FLAG = "--env="

# With no time to shut down, the engine is killed and leaves its DRAM tier behind in /dev/shm.
_FLAGS = ("--host=127.0.0.1", "--enable-prompt-tokens-details", "--shutdown-timeout=10")
PRIVATE_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "LMCACHE_TRACK_USAGE": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Left to itself, vLLM finds its own address by way of an outside one.
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
_CPU_FLAGS = (
    "--worker-cls=cascade.live.cpu.worker.Worker",
    "--distributed-executor-backend=uni",
    "--dtype=float32",  # fast on every CPU, and exact enough that batching leaves greedy text alone
    "--enforce-eager",
    '--compilation-config={"custom_ops": ["none"]}',
    "--block-size=16",
    "--kv-cache-memory-bytes=1000000000",
)
_CPU_ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "TORCH_COMPILE_DISABLE": "1",
    # Huge pages for the weights, and no page faults for each step's activations.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.top_pad=67108864",
}


def uses_gpu() -> bool:
    if os.environ.get("VLLM_TARGET_DEVICE") == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return False
    try:
        return subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True).stdout.startswith(b"GPU")
    except FileNotFoundError:
        return False


def main(arguments: list[str]) -> None:
    model, *flags = arguments if arguments and not arguments[0].startswith("-") else [SMALL_MODEL, *arguments]
    if uses_gpu():
        serve(model, flags, {})
    else:
        # A core is left to the API server and the client, or they would stall the engine at random.
        threads = max(len(os.sched_getaffinity(0)) - 1, 1)
        serve(model, [*_CPU_FLAGS, *flags], _CPU_ENVIRONMENT | {"OMP_NUM_THREADS": str(threads)})


def serve(model: str, flags: list[str], variables: dict[str, str]) -> None:
    """Replace this process with `vllm serve`. What the environment already sets wins over `variables`."""
    environment, defaults = PRIVATE_ENVIRONMENT | variables, _FLAGS
    vllm = Path(sys.executable).with_name("vllm")
    if not vllm.exists():
        sys.exit(f"error: there is no vLLM beside {sys.executable}; run `make vllm-env` and use its Python")
    environment |= os.environ
    # As if its environment were activated: FlashInfer runs a bare `ninja` to build its kernels.
    environment["PATH"] = os.pathsep.join([str(vllm.parent), *os.get_exec_path()])
    for flag in flags:
        if flag.startswith(ENV_FLAG):
            name, _, value = flag.removeprefix(ENV_FLAG).partition("=")
            environment[name] = value
    flags = [flag for flag in flags if not flag.startswith(ENV_FLAG)]
    os.execve(vllm, [str(vllm), "serve", model, *defaults, *flags], environment)


if __name__ == "__main__":
    main(sys.argv[1:])
