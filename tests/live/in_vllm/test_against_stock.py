"""The stock scheduler and the plug-in, given the same random features, requests and aborts.

CASCADE_SEEDS=1000 tries more seeds.
"""

import os
import random
from collections import defaultdict

import pytest
from prometheus_client import REGISTRY
from vllm.v1.request import RequestStatus

from cascade.traces.tree import BLOCK_TOKENS
from live.in_vllm.features import FROM_PREFILLER, POLICIES, SLOTS, TOKEN_BUDGET, FeatureEngine, Features

SEEDS = int(os.environ.get("CASCADE_SEEDS", 36))
REQUESTS, MAX_IDLE_STEPS, MAX_STEPS = 50, 6, 5000
LEAST_HBM_TOKENS = 416
MISTAKES = "cascade:policy_errors_total"


def draw_features(draw, async_scheduling):
    layers = draw.choice(["full", "full", "window", "mamba"])
    # With Mamba, stock vLLM stalls on whole images and on a drafter that reads ahead.
    choices = 2 if layers == "mamba" else 3
    return Features(
        async_scheduling=async_scheduling,
        hbm_tokens=draw.choice([LEAST_HBM_TOKENS, 800, 5000]),
        drafts=draw.choice([0, 3]),
        drafter=draw.choice(["ngram", "draft_model", "mtp"][:choices]),
        max_loras=draw.choice([0, 0, 1, 2]),
        images=draw.choice(["", "chunked", "whole"][:choices]),
        nixl=draw.random() < 0.4,
        layers=layers,
    )


def draw_request(draw, features):
    most_tokens = LEAST_HBM_TOKENS - (0 if features.drafter == "ngram" else 2 * features.drafts)  # just fits
    if features.nixl and features.drafts:
        most_tokens -= 2 * BLOCK_TOKENS  # which vLLM keeps for a load's first drafts
    # Many prompts repeat, and end one token past a block, so that a prefix hit leaves just that token.
    tokens = draw.choice([1, 33, 33, 65, draw.randint(2, 150), draw.randint(2, 370), most_tokens - 1])
    images, end = [], 0
    while features.images and draw.random() < 0.6:
        offset, length = end + draw.choice([0, 3, 40]), draw.choice([8, 30, 55, 70, 90])
        if (end := offset + length) + 3 > tokens:
            break
        images.append((offset, length))
    return {
        "prompt": [1000 + draw.randrange(4)] * tokens,
        "outputs": draw.randint(1, min(30, most_tokens - tokens)),
        "slo_s": draw.choice([0.01, 0.3, 1, 5, 50]),
        "lora": draw.randrange(4) if features.max_loras else 0,
        "images": images,
        "transfer": draw.choice([None, FROM_PREFILLER, {"do_remote_decode": True}])
        if features.nixl
        else None,
    }


def broken_limits(engine, output):
    """Yield the name of each limit that a step breaks. Call it before the step's output is taken in."""
    features, scheduler = engine.features, engine.scheduler
    batch = {scheduler.requests[each]: tokens for each, tokens in output.num_scheduled_tokens.items()}
    draft_slots = len(batch) if features.drafts and features.drafter == "draft_model" else 0
    if sum(batch.values()) + draft_slots > TOKEN_BUDGET:
        yield "token budget"
    if len(scheduler.running) > SLOTS:
        yield "slots"
    if len({each.lora_request.lora_int_id for each in batch if each.lora_request}) > features.max_loras:
        yield "max_loras"
    for request, tokens in batch.items():
        end = request.num_computed_tokens
        if len(output.scheduled_spec_decode_tokens.get(request.request_id, ())) >= tokens:
            yield "a token before the drafts"
        images = [feature.mm_position for feature in request.mm_features]
        if features.images == "whole" and any(
            end - tokens <= image.offset < end < image.offset + image.length for image in images
        ):
            yield "whole images"
        for index in output.scheduled_encoder_inputs.get(request.request_id, ()):
            if images[index].offset >= end + scheduler.num_prefill_lookahead:
                yield "an image is encoded when it is reached"
        if end < request.num_prompt_tokens:
            if request.num_tokens - end < scheduler.num_prefill_lookahead:
                yield "the drafter's lookahead"
            # vLLM's cuts for images and for the lookahead come after its cut for Mamba.
            exempt = images or scheduler.num_prefill_lookahead
            if features.layers == "mamba" and end % BLOCK_TOKENS and not exempt:
                yield "Mamba's blocks"


def serve(engine, arrivals, aborts):
    """Return the names of the limits that were broken, among them those on progress."""
    scheduler, broken, requests, idle_steps = engine.scheduler, set(), [], 0
    execute = engine.execute

    def checked(output):
        broken.update(broken_limits(engine, output))
        return execute(output)

    engine.execute = checked
    last_arrival = max(arrivals)
    for step in range(MAX_STEPS):
        requests += [engine.add(number, **fields) for number, fields in arrivals.get(step, ())]
        scheduler.finish_requests(aborts.get(step, []), RequestStatus.FINISHED_ABORTED)
        if step > last_arrival and not scheduler.has_requests():
            break
        busy = engine.step().num_scheduled_tokens or engine.transfers or not scheduler.has_requests()
        idle_steps = 0 if busy else idle_steps + 1
        if idle_steps > MAX_IDLE_STEPS:
            return broken | {"progress"}
    else:
        return broken | {"progress"}
    served = [each for each in requests if each.status != RequestStatus.FINISHED_ABORTED]
    if any(each.num_output_tokens != each.max_tokens for each in served):
        broken.add("every token is generated")
    if not scheduler.reset_prefix_cache() or scheduler.requests:  # vLLM refuses while a block is held
        broken.add("all is freed")
    return broken


@pytest.mark.parametrize("async_scheduling", [False, True])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_plugin_keeps_every_limit_that_stock_keeps(seed, async_scheduling):
    draw = random.Random(f"{seed} {async_scheduling}")
    features, policy = draw_features(draw, async_scheduling), [*POLICIES][seed % len(POLICIES)]
    arrivals, aborts, step, gap = defaultdict(list), defaultdict(list), 0, draw.choice([2, 10])
    for number in range(REQUESTS):
        step += draw.randint(0, gap)
        arrivals[step].append((number, draw_request(draw, features)))
        if draw.random() < 0.15:
            aborts[step + draw.randint(0, 20)].append(str(number))
    stock = serve(FeatureEngine(features, None), arrivals, aborts)
    if "progress" in stock:
        pytest.skip(f"stock vLLM stalls with {features}")
    engine, mistakes = FeatureEngine(features, policy), REGISTRY.get_sample_value(MISTAKES)
    assert serve(engine, arrivals, aborts) <= stock, (features, policy)
    queues = engine.scheduler.queues
    assert (len(queues.residents), queues.waiting_tokens) == (0, 0), (features, policy)
    assert REGISTRY.get_sample_value(MISTAKES) == mistakes, (features, policy)
