"""The simulator against schedulers that others wrote. Each needs its own environment, so `all` leaves them out."""

from cascade.config.compose import CONF
from cascade.files import digest, sha256
from cascade.source import project_digest

# They compose their own settings, and start the plug-in by its name, so any edit reruns them.
ORACLE_CODE = digest(project_digest(), [sha256(file) for file in sorted(CONF.rglob("*.yaml"))])


rule vllm_oracle:
    """vLLM's real scheduler on a virtual clock, stock and with the plug-in. A miss fails it."""
    input:
        # `make vllm-env vllm-newest-env` builds these.
        lambda wildcards: Path(workflow.basedir, f".venv-{wildcards.release}/installed"),
        policy=Path(workflow.basedir, "examples/short_first.py"),
    output:
        f"{RUN}/oracles/{{release,vllm|vllm-newest}}.json",
    log:
        f"{RUN}/logs/oracles/{{release}}.log",
    params:
        code=ORACLE_CODE,
        python=lambda wildcards, input: Path(input[0]).parent / "bin/python",
    resources:
        mem_mb=2000,
        runtime=60,
    shell:
        PYTHON + " -m cascade.cli.vllm_oracle {output} {params.python:q} --policy {input.policy:q}" + LOGGED


rule vidur_oracle:
    """Vidur's FCFS, with our step time. A miss fails it."""
    input:
        # `make vidur-env` builds it.
        Path(workflow.basedir, ".venv-vidur/installed"),
    output:
        f"{RUN}/oracles/vidur.json",
    log:
        f"{RUN}/logs/oracles/vidur.log",
    params:
        code=ORACLE_CODE,
        python=lambda wildcards, input: Path(input[0]).parent / "bin/python",
    resources:
        mem_mb=1500,
        runtime=60,
    shell:
        STAGE + " vidur {output} {params.python:q}" + LOGGED


rule dynamo_oracle:
    """Dynamo replay's KV router and separate prefill, with the same step times. A miss fails it."""
    input:
        # `make dynamo-env` builds it.
        Path(workflow.basedir, ".venv-dynamo/installed"),
    output:
        f"{RUN}/oracles/dynamo.json",
    log:
        f"{RUN}/logs/oracles/dynamo.log",
    params:
        code=ORACLE_CODE,
        python=lambda wildcards, input: Path(input[0]).parent / "bin/python",
    resources:
        mem_mb=3000,
        runtime=60,
    shell:
        STAGE + " dynamo {output} {params.python:q}" + LOGGED


rule oracles:
    input:
        rules.dynamo_oracle.output,
        rules.vidur_oracle.output,
        expand(f"{RUN}/oracles/{{release}}.json", release=["vllm", "vllm-newest"]),
