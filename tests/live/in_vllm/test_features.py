"""The batches that the plug-in makes with each of vLLM's features, where more is asked than keeping a limit."""

import pytest
from msgspec.structs import astuple

from cascade.errors import InputError
from cascade.live.recording import FOLDER_VARIABLE, read_steps
from cascade.policy.tiers import TIER_1
from cascade.serving.settings import STRICT_KEY
from live.in_vllm.features import FROM_PREFILLER, FeatureEngine, Features


def batches(engine, steps):
    return [{int(each): n for each, n in engine.step().num_scheduled_tokens.items()} for _ in range(steps)]


def test_a_last_token_is_padded_with_drafts_and_the_plan_counts_them():
    engine = FeatureEngine(Features(drafts=3))
    engine.add(0, [7] * 33)
    engine.step()
    engine.add(1, [7] * 33, slo_s=1)
    engine.add(2, [8] * 200, slo_s=50)
    engine.add(3, [9] * 200, slo_s=0.01)
    assert batches(engine, 1) == [{1: 4, 2: 91, 3: 5}]


def test_a_request_that_waits_for_a_lora_holds_no_one_up():
    engine = FeatureEngine(Features(max_loras=1))
    engine.add(0, [7] * 10, outputs=3, lora=1)
    engine.step()
    engine.add(1, [8] * 300, slo_s=1, lora=2)
    engine.add(2, [9] * 50, slo_s=50)
    assert batches(engine, 3) == [{0: 1, 2: 50}, {0: 1}, {1: 100}]


def test_what_a_whole_image_cannot_use_goes_to_the_next_request():
    engine = FeatureEngine(Features(images="whole"))
    engine.add(0, [7] * 130, slo_s=1, images=[(30, 90)])
    engine.add(1, [8] * 70, slo_s=50)
    assert batches(engine, 2) == [{0: 30, 1: 70}, {0: 100}]


def test_an_image_may_take_the_reserve_of_tier_2_if_it_fits_no_other_way():
    engine = FeatureEngine(Features(images="whole"))
    engine.add(0, [7] * 110, slo_s=1, images=[(0, 98)])
    engine.add(1, [8] * 500, slo_s=0.01)
    assert batches(engine, 1) == [{0: 98, 1: 2}]


def test_a_prefill_that_holds_the_encoder_cache_goes_ahead_of_one_that_waits_for_it():
    engine = FeatureEngine(Features(images="chunked"))
    engine.add(0, [7] * 150, slo_s=50, images=[(50, 90)])
    engine.step()
    engine.add(1, [8] * 120, slo_s=1, images=[(0, 80)])
    assert batches(engine, 2) == [{0: 50}, {1: 100}]


def test_with_mamba_an_urgent_request_overtakes_at_a_block_and_prefixes_are_reused():
    engine = FeatureEngine(Features(layers="mamba"))
    engine.add(0, [7] * 193, slo_s=50)
    assert batches(engine, 1) == [{0: 96}]
    engine.add(1, [8] * 16, slo_s=1)
    assert batches(engine, 3) == [{1: 16, 0: 80}, {0: 16}, {0: 1}]
    engine.add(2, [7] * 200)
    assert batches(engine, 1) == [{2: 8}]


def test_a_prompt_from_a_prefiller_is_not_estimated_as_a_prefill():
    engine = FeatureEngine(Features(nixl=True, drafts=3))
    request = engine.add(0, [7] * 2000, slo_s=0.5, transfer=FROM_PREFILLER)
    assert engine.scheduler.queues.states[request].tier == TIER_1
    assert [batch for batch in batches(engine, 20) if batch] == [{0: 4}]


def test_a_speculative_decode_is_recorded_as_a_decode(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    features = Features(drafts=3, async_scheduling=True)
    engine = FeatureEngine(features, scheduler_cls="cascade.live.recorder.AsyncPluginRecorder")
    engine.add(0, [7] * 20, outputs=50)
    assert batches(engine, 3) == [{0: 20}, {0: 4}, {0: 4}]
    assert [step[:2] for step in map(astuple, read_steps(tmp_path, 0))] == [([(20, 0)], []), ([], [20])]


def test_a_server_that_differs_from_its_file_starts_with_a_warning_unless_strict(monkeypatch):
    class Wider(FeatureEngine):
        def customize(self, config, groups):
            config.scheduler_config.max_num_seqs = 16
            config.additional_config[STRICT_KEY] = strict

    warned, strict = [], False
    monkeypatch.setattr("cascade.serving.scheduler.log.warning", lambda *words: warned.append(words))
    Wider(Features())
    assert "--max-num-seqs is 16, and the file is for 8" in str(warned)
    strict = True
    with pytest.raises(InputError, match="--max-num-seqs is 16"):
        Wider(Features())
