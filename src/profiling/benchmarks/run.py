"""One benchmark run as a point: from its own requests where it lists them, or else from its totals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from cascade.config.schema import LoadConfig, TraceConfig
from cascade.errors import InputError
from cascade.traces.synthetic import SYNTHETIC, synthetic_trace
from cascade.traces.trace import DEFAULT_CLASS, Trace, number_by_first_use
from cascade.traces.tree import BLOCK_TOKENS, NO_NODE, PrefixTree, compact_tree
from profiling.calibration.point import Point

T = TypeVar("T")

EVEN_GAPS = 1e9  # the burstiness of a constant rate
OWN_TIMES = LoadConfig(speedup=1.0)
UNKNOWN = "it is no result of vllm bench serve, AIPerf, GuideLLM or cascade replay, and no CSV file of points"


class PassedOver(InputError):
    """A file or a run that gives no point. The others still do."""


class Run(NamedTuple):
    point: Point
    model: str | None = None
    notes: Sequence[str] = ()
    settings: Mapping[str, object] = {}  # of the server, by our keys, where the result states any


class Workload(NamedTuple):
    """What many results leave unsaid, under the names of its `trace.*` keys. A result's own word wins."""

    length_range: float = 1.0
    shared_prefix_tokens: int = 0
    prefix_groups: int = 1
    seed: int = 0

    def with_prefixes(self, tokens: int | None, groups: int | None = None) -> "Workload":
        return self._replace(shared_prefix_tokens=tokens, prefix_groups=groups or 1) if tokens else self


class Request(NamedTuple):
    sent_s: float
    input_tokens: float
    output_tokens: float
    ttft_s: float  # NaN where it was not measured
    tpot_s: float  # between tokens, so without the first
    end_s: float
    conversation: str | None = None  # of two prompts in one conversation, the longer opens with the shorter


class Lengths(NamedTuple):
    mean: float
    std: float | None = None


def load_of(concurrency: int | None, rate_rps: float | None, burstiness: float | None = None) -> LoadConfig:
    """An infinite rate holds no request back. With no concurrency either, all are sent at once."""
    values = {"speedup": 1.0, "concurrency": concurrency}
    if rate_rps not in (None, math.inf):
        values |= {
            "rate_rps": rate_rps,
            "burstiness": min(1 if burstiness is None else burstiness, EVEN_GAPS),
        }
    return msgspec.convert(values, LoadConfig)


def from_requests(
    name: str,
    requests: Sequence[Request],
    stated: LoadConfig,
    workload: Workload,
    warm_at_s: float = -math.inf,
) -> Point:
    """The point of the requests that succeeded. Those sent before `warm_at_s` load the server, but are not scored."""
    if not requests:
        raise PassedOver("no request succeeded")
    in_order = sorted(requests, key=lambda request: request.sent_s)
    sent_s, inputs, outputs, ttft_s, tpot_s, end_s = np.array([each[:6] for each in in_order], float).T
    if not (np.isfinite(sent_s) & (inputs >= 1) & (outputs >= 1)).all():
        raise PassedOver("a request has no send time, no input tokens or no output tokens")
    labels = [each.conversation or f" {index}" for index, each in enumerate(in_order)]
    conversation = number_by_first_use(np.unique(labels, return_inverse=True)[1])
    trace = Trace(
        name=name,
        arrival_s=sent_s - sent_s[0],
        input_tokens=inputs.astype(np.int64),
        output_tokens=outputs.astype(np.int64),
        class_id=np.zeros(len(in_order), np.int32),
        conversation=conversation,
        tree=_tree(inputs.astype(np.int64), conversation, workload),
        classes=(DEFAULT_CLASS,),
        synthetic=False,
        checksums={},
    )
    scored = sent_s >= warm_at_s
    means_s = _mean(ttft_s[scored]), _mean(tpot_s[scored & (outputs > 1)])
    point = _point(name, trace, _load(stated, sent_s, end_s), *means_s)
    return point._replace(warmup_requests=int((~scored).sum()))


def from_totals(
    name: str,
    requests: int,
    lengths: tuple[Lengths, Lengths],
    load: LoadConfig,
    means_s: tuple[float | None, float | None],
    workload: Workload,
) -> Point:
    """Draw prompts and replies of these `lengths`. `means_s` are the mean TTFT and TPOT."""
    if not requests:
        raise PassedOver("no request succeeded")
    prompts, replies = (_drawn(requests, each, workload) for each in lengths)
    trace = replace(
        prompts,
        name=name,
        output_tokens=replies.output_tokens,
        tree=_tree(prompts.input_tokens, prompts.conversation, workload),
        description="requests drawn to a benchmark's stated lengths",
    )
    return _point(name, trace, load_of(requests, None) if load.needs_times else load, *means_s)


def failure_notes(failed: int, succeeded: int) -> list[str]:
    return [f"{failed} of {failed + succeeded} requests failed, and are left out"] if failed else []


def typed(value: object, schema: type[T]) -> T:
    """Numbers may be text, as in "inf", and whole ones may have a point."""
    return msgspec.convert(value, schema, strict=False)


def seconds(milliseconds: float | None) -> float:
    return math.nan if milliseconds is None else milliseconds / 1000


def _point(name: str, trace: Trace, load: LoadConfig, ttft_s: float | None, tpot_s: float | None) -> Point:
    """Tools write 0 for a time that they could not measure."""
    ttft_s, tpot_s = (each if each and 0 < each < math.inf else math.nan for each in (ttft_s, tpot_s))
    if math.isnan(ttft_s) and math.isnan(tpot_s):
        raise PassedOver("it has no mean TTFT and no mean TPOT; a benchmark must stream to measure them")
    return Point(name, trace, load, ttft_s, tpot_s)


def _mean(times_s: NDArray[np.float64]) -> float | None:
    measured_s = times_s[np.isfinite(times_s)]
    return float(measured_s.mean()) if len(measured_s) else None


def _drawn(requests: int, lengths: Lengths, workload: Workload) -> Trace:
    """Draw uniformly about the mean: with the stated deviation, or else over the user's `length_range`."""
    if not 1 <= lengths.mean < math.inf:
        raise PassedOver("it has no input tokens or no output tokens")
    if lengths.std is None:
        spread = lengths.mean * (1 - workload.length_range) / (1 + workload.length_range)
    else:
        spread = min(math.sqrt(3) * lengths.std, lengths.mean - 1)
    longest = round(lengths.mean + spread)
    length_range = (lengths.mean - spread) / (lengths.mean + spread)
    config = TraceConfig(SYNTHETIC, None, None, "table", 1.0, requests, length_range=length_range)
    config = msgspec.structs.replace(config, input_tokens=longest, output_tokens=longest)
    return synthetic_trace(config, workload.seed)


def _tree(input_tokens: NDArray[np.int64], conversation: NDArray[np.int64], workload: Workload) -> PrefixTree:
    """Each conversation is a chain of its prompts, from the shortest down, below its group's shared prefix."""
    if workload.shared_prefix_tokens > input_tokens.min():
        raise PassedOver(
            f"its shortest prompt, of {input_tokens.min()} tokens, "
            f"cannot hold a shared prefix of {workload.shared_prefix_tokens}"
        )
    groups = min(workload.prefix_groups, len(input_tokens))
    prefix_blocks = workload.shared_prefix_tokens // BLOCK_TOKENS
    order = np.lexsort((input_tokens, conversation))
    is_first = np.diff(conversation[order], prepend=-1) > 0
    group = np.random.default_rng(workload.seed).permutation(len(order))[conversation[order]] % groups
    depth = input_tokens[order] // BLOCK_TOKENS
    return compact_tree(
        parent=np.append(
            np.full(groups, NO_NODE), np.where(is_first, group, groups + np.arange(len(order)) - 1)
        ),
        blocks=np.append(
            np.full(groups, prefix_blocks), depth - np.where(is_first, prefix_blocks, np.roll(depth, 1))
        ),
        leaf=groups + np.argsort(order),
    )


def _load(stated: LoadConfig, sent_s: NDArray[np.float64], end_s: NDArray[np.float64]) -> LoadConfig:
    """A closed loop stays one, since its times follow from the server's speed. Any other load keeps its times.

    A loop is closed if it says so, or if most requests went as soon as a reply had freed a place.
    """
    if stated.ignores_times:
        return stated
    soon_s = 0.05 * np.mean(end_s - sent_s)
    end_s = np.sort(end_s)
    places = int((np.arange(1, len(sent_s) + 1) - np.searchsorted(end_s, sent_s, "right")).max())
    if not 0 < places <= len(sent_s) / 2 or np.quantile(sent_s[places:] - end_s[:-places], 0.75) > soon_s:
        return OWN_TIMES
    if places == stated.concurrency:  # a rate, which its cap held back
        return stated
    # A steady rate also keeps a steady number in flight, but does not start them together.
    return load_of(places, None) if sent_s[places - 1] - sent_s[0] <= soon_s else OWN_TIMES
