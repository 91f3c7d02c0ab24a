"""One GPU's kernel measurements, as aiconfigurator-core serves them, and a check that a table can be right."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import aiconfigurator_core
from aiconfigurator_core.sdk import engine, perf_database
from aiconfigurator_core.sdk.errors import EmpiricalNotImplementedError, PerfDataNotAvailableError

NO_DATA = (PerfDataNotAvailableError, EmpiricalNotImplementedError, ValueError)
# A kernel with narrower weights reads fewer bytes and does no more arithmetic than the same one in 16 bits.
# It may be less well tuned, and may need a second launch to quantize its input. Past that, its table is wrong.
WORST_TUNING = 1.5
SECOND_LAUNCH_MS = 0.02
CHECKED_TOKENS = 16


class Kernel(NamedTuple):
    """One of the library's operations: its kind, and the sizes and precisions that pick its measurements."""

    kind: str
    fields: dict[str, Any]

    def with_fields(self, **changes: Any) -> "Kernel":
        return Kernel(self.kind, self.fields | changes)


def encode(kernels: Sequence[Kernel]) -> str:
    return json.dumps([{kind: {"name": kind, "scale_factor": 1.0} | fields} for kind, fields in kernels])


class Tables:
    def __init__(self, system: str, vllm_version: str) -> None:
        database = perf_database.get_database(system, "vllm", vllm_version)
        if database is None:
            raise PerfDataNotAvailableError("there are no such tables")
        # In this mode the library estimates a shape that was not measured from those that were.
        spec = engine.build_database_probe_spec_json(database, database_mode="HYBRID")
        self._engine = engine.EngineHandle(bytes(aiconfigurator_core.engine_spec_bincode_from_json(spec)))
        self._gpu = database.system_spec["gpu"]
        self.memory_bytes_s: float = self._gpu["mem_bw"]

    def computes_in(self, dtype: str) -> bool:
        """Whether the GPU's tensor cores take the type. Otherwise weights are widened as they are read."""
        name = {"nvfp4": "fp4"}.get(dtype, dtype)
        return dtype in ("nvfp4", "fp8", "bfloat16") and f"{name}_tc_flops" in self._gpu

    def prefill_ms(self, encoded: str, tokens: int, prefix_tokens: int = 0) -> float:
        return sum(ms for _, ms, _, _ in self._run(encoded, True, 1, tokens, prefix_tokens))

    def decode_ms(self, encoded: str, decodes: int, context_tokens: int) -> float:
        """Time `decodes` decodes, each with a context of `context_tokens`."""
        return sum(ms for _, ms, _, _ in self._run(encoded, False, decodes, context_tokens, 0))

    def is_measured(self, kernel: Kernel, decoding: bool = False) -> bool:
        try:
            ((_, _, _, source),) = self._run(encode([kernel]), not decoding, 1, 256, 0)
        except NO_DATA:
            return False
        return source in ("silicon", "mixed")

    def excess(self, kernel: Kernel) -> float | None:
        """Return how many times slower than in 16 bits a quantized kernel is, if that is too slow to be right."""
        own = kernel.with_fields(scale_factor=1.0)
        wide = own.with_fields(quant_mode="bfloat16")
        if self.is_measured(own) and not self.is_measured(wide):  # an estimate cannot overrule a measurement
            return None
        own_ms, wide_ms = (self.prefill_ms(encode([each]), CHECKED_TOKENS) for each in (own, wide))
        return own_ms / wide_ms if own_ms > WORST_TUNING * wide_ms + SECOND_LAUNCH_MS else None

    def _run(
        self, encoded: str, prefill: bool, batch: int, tokens: int, prefix_tokens: int
    ) -> list[tuple[str, float, float, str]]:
        return list(
            self._engine.evaluate_ops_json(
                encoded, is_context=prefill, batch_size=batch, s=tokens, prefix=prefix_tokens
            )
        )


@cache
def tables(system: str, vllm_version: str) -> Tables:
    """Loading takes seconds. The library shares what it has loaded for as long as something holds it."""
    return Tables(system, vllm_version)
