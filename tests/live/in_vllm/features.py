"""vLLM's scheduler on the virtual clock, with features turned on. The scheduler's side of each is vLLM's own.

The worker's side is made up: drafts are accepted at random, and a transfer takes a few steps or fails.
"""

import random
from contextlib import ExitStack
from dataclasses import dataclass
from unittest import mock

import torch
from msgspec.structs import replace
from vllm.config import KVTransferConfig, LoRAConfig, SpeculativeConfig, VllmConfig
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager
from vllm.v1.core.single_type_kv_cache_manager import MambaManager
from vllm.v1.outputs import DraftTokenIds, KVConnectorOutput

from cascade.config.policy_paths import declared_switches
from cascade.config.schema import PolicyConfig
from cascade.live.virtual_case import Server
from cascade.live.virtual_clock import VirtualEngine
from cascade.traces.tree import BLOCK_TOKENS
from live.in_vllm.conftest import SETTINGS

TOKEN_BUDGET, SLOTS, ENCODER_TOKENS = 100, 8, 100
POLICIES = {
    "cascade": SETTINGS.policy,
    "fcfs": PolicyConfig(name="fcfs"),
    "sjf": PolicyConfig(name="sjf", order="length"),
    # Its steps may shrink to 40 tokens, which is less than an image.
    "paced": replace(
        SETTINGS.policy, max_token_budget=TOKEN_BUDGET, tpot_share=0.05, gather_share=1e-4, tier2_headroom=0.2
    ),
    "cascade_plus": replace(
        SETTINGS.policy,
        order="deadline",
        reserved_share=0.0,
        max_token_budget=TOKEN_BUDGET,
        correct_estimates=True,
        pace_by_slack=True,
        tpot_share=0.03,
        head_start=3.0,
        max_tpot_miss_share=0.02,
        keep_s=600.0,
    ),
    **{
        name: PolicyConfig(name=name, path=path, params=params, **declared_switches(path))
        for name, path, params in (
            ("qoserve", "pkg://baselines/qoserve.py", {}),
            ("lars", "pkg://baselines/lars.py", {"tpot_share": 0.03}),
            ("vtc", "pkg://baselines/vtc.py", {}),
            ("continuum", "pkg://baselines/continuum.py", {}),
        )
    },
}
FROM_PREFILLER = {
    "do_remote_prefill": True,
    "remote_block_ids": [[1]],
    "remote_engine_id": "prefiller",
    "remote_request_id": "0",
    "remote_host": "127.0.0.1",  # only the worker would connect, and there is none
    "remote_port": 1,
}


@dataclass(frozen=True)
class Features:
    async_scheduling: bool = False
    hbm_tokens: int = 10_000
    drafts: int = 0
    drafter: str = "ngram"  # "draft_model" also takes a slot of each step, and "mtp" reads ahead in a prompt
    max_loras: int = 0
    images: str = ""  # "chunked" or "whole"
    nixl: bool = False
    layers: str = "full"  # "window" and "mamba" each add a second group


class FeatureEngine(VirtualEngine):
    """Runs the policy of that name, or the stock scheduler for None. A step takes 1 ms and 1 ms a token."""

    def __init__(self, features, policy="cascade", **options):
        self.features, self.transfers, self._draw = features, [], random.Random(0)
        estimator = replace(SETTINGS.estimator, token_budget=40 if policy == "paced" else TOKEN_BUDGET)
        server = Server(
            settings=policy and replace(SETTINGS, policy=POLICIES[policy], estimator=estimator),
            hbm_tokens=features.hbm_tokens,
            token_budget=TOKEN_BUDGET,
            max_seqs=SLOTS,
            base_ms=1,
            per_token_ms=1,
            async_scheduling=features.async_scheduling,
            windows={"full": (0,), "window": (0, 48), "mamba": (0, 0)}[features.layers],
        )
        with ExitStack() as self._patches:
            super().__init__(server, disable_chunked_mm_input=features.images == "whole", **options)
        self.scheduler.kv_cache_config.hash_block_size = BLOCK_TOKENS  # as the engine sets it, from 0.35
        if features.images:
            self.scheduler.max_num_encoder_input_tokens = ENCODER_TOKENS
            self.scheduler.encoder_cache_manager = EncoderCacheManager(ENCODER_TOKENS)

    def customize(self, config, groups):
        features = self.features
        if features.max_loras:
            config.lora_config = LoRAConfig(max_loras=features.max_loras)
        if features.nixl:
            config.kv_transfer_config = KVTransferConfig(
                kv_connector="NixlConnector", kv_role="kv_both", kv_load_failure_policy="recompute"
            )
        if features.layers == "mamba":
            groups[1] = _mamba_group(config, features.drafts)
        if features.drafts:
            config.speculative_config = SpeculativeConfig(
                method="ngram", num_speculative_tokens=features.drafts
            )
            # These are all that the scheduler knows of a drafter that has weights.
            if features.drafter != "ngram":
                self._patch(VllmConfig, "num_lookahead_tokens", features.drafts)
            if features.drafter == "mtp":
                self._patch(VllmConfig, "num_prefill_lookahead_tokens", features.drafts)
            if features.drafter == "draft_model":
                kind = type("DraftModel", (SpeculativeConfig,), {"max_num_new_slots_for_drafting": 1})
                config.speculative_config.__class__ = kind

    def _patch(self, owner, name, value):
        self._patches.enter_context(mock.patch.object(owner, name, value))

    def add(self, number, prompt, outputs=1, slo_s=1, lora=0, images=(), transfer=None):
        """`images` holds an offset and a length for each. Those of one length are the same image."""
        request = self.request(
            number,
            list(prompt),
            outputs,
            self.now_s,
            {"ttft_slo_s": slo_s, "tenant": number % 3, "kv_transfer_params": transfer and dict(transfer)},
            session_id=str(prompt[0]),
            lora_request=LoRARequest(str(lora), lora, "unused") if lora else None,
            mm_features=[
                MultiModalFeatureSpec(
                    data=None,
                    modality="image",
                    identifier=str(length),
                    mm_position=PlaceholderRange(at, length),
                )
                for at, length in images
            ],
        )
        self.scheduler.add_request(request)
        return request

    def execute(self, output):
        result = super().execute(output)
        for request_id, tokens in zip(result.req_ids, result.sampled_token_ids, strict=True):
            drafts = output.scheduled_spec_decode_tokens.get(request_id, ())
            tokens *= 1 + self._draw.randint(0, len(drafts))
        if self.features.nixl:
            result.kv_connector_output = self._transfer(output.kv_connector_metadata)
        return result

    def step(self):
        output = super().step()
        if self.features.drafts and not self.features.async_scheduling:
            ids = list(output.num_scheduled_tokens)
            drafts = [[int(each)] * self._draw.randint(0, self.features.drafts) for each in ids]
            self.scheduler.update_draft_token_ids(DraftTokenIds(ids, drafts))
        return output

    def _transfer(self, jobs):
        self.transfers += [(each, "load") for each, job in jobs.reqs_to_recv.items() if job.awaiting_kvs]
        self.transfers += [(each, "send") for each in jobs.reqs_to_send]
        ended = [transfer for transfer in self.transfers if self._draw.random() < 0.4]
        self.transfers = [transfer for transfer in self.transfers if transfer not in ended]
        loads = {each for each, kind in ended if kind == "load"}
        return KVConnectorOutput(
            finished_recving=loads,
            finished_sending={each for each, kind in ended if kind == "send"},
            failed_recving={each for each in loads if int(each) % 5 == 4},
        )


def _mamba_group(config, drafts):
    shape = {"block_size": BLOCK_TOKENS, "shapes": ((1,),), "dtypes": (torch.float32,)}
    if hasattr(kv, "KVCacheLayerConfig"):  # from 0.35
        layer = MambaManager.layer_config(
            kv.MambaSpec(**shape), enable_prefix_caching=True, num_speculative_blocks=drafts
        )
        return kv.KVCacheGroup.from_layers({"mamba": layer})
    config.cache_config.mamba_cache_mode = "align"  # as prefix caching sets it
    spec = kv.MambaSpec(**shape, mamba_cache_mode="align", num_speculative_blocks=drafts)
    return kv.KVCacheGroupSpec(["mamba"], spec)
