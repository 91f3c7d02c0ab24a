"""What each class looks like. docs/traces.md says which figures are published and which assumed."""

from dataclasses import dataclass

from cascade.traces.stats import TABLE_II

SPAN_S = 7200

Percentiles = dict[float, float]  # 0 is the minimum and 100 the maximum


@dataclass(frozen=True, kw_only=True)
class Shape:
    requests: int
    input_tokens: Percentiles
    output_tokens: Percentiles
    later_turns: dict[tuple[int, int], int]  # requests whose turn number lies from the first to the last
    gap_s: Percentiles  # between the arrivals of two turns
    new_tokens: Percentiles  # what a turn adds to the last prompt and its reply
    rate: Percentiles  # of conversations starting in a minute, relative to the usual
    shared_share: float  # the mean part of a first prompt that is a system prompt
    popularity: float  # the Zipf exponent among system prompts of one length
    top_prompt_requests: int = 0  # of the one system prompt that stands far above the rest


def _lengths(class_name: str, side: str, others: Percentiles) -> Percentiles:
    return {p: TABLE_II[class_name][f"{side}_p{p}"] for p in (50, 95, 99)} | others


_CHAT_GAP_S: Percentiles = {
    0: 0.672,
    1: 8,
    25: 50.3,
    50: 110.6,
    75: 291.1,
    90: 718.7,
    95: 1152.8,
    99: 2207.4,
    100: 4054.5,
}
_CHAT_NEW_TOKENS: Percentiles = {0: 4, 25: 17, 50: 23, 75: 48, 90: 202, 95: 439, 99: 1753, 100: 8728}
_CHAT_RATE: Percentiles = {0: 0.55, 16: 0.78, 50: 1, 84: 1.22, 100: 1.4}

SHAPES = {
    "chatbot": Shape(
        requests=int(TABLE_II["chatbot"]["requests"]),
        input_tokens=_lengths(
            "chatbot", "input", {0: 56, 16.4: 256, 25: 451, 75: 2867, 90: 6436, 100: 89_286}
        ),
        output_tokens=_lengths("chatbot", "output", {0: 1, 5: 25, 25: 209, 75: 551, 90: 808, 100: 8000}),
        later_turns={(2, 2): 9012, (3, 5): 8413, (6, 10): 2052, (11, 37): 480},
        gap_s=_CHAT_GAP_S,
        new_tokens=_CHAT_NEW_TOKENS,
        rate=_CHAT_RATE,
        shared_share=0.24,
        popularity=1.4,
        top_prompt_requests=14_664,
    ),
    "tool_agent": Shape(
        requests=int(TABLE_II["tool_agent"]["requests"]),
        input_tokens=_lengths(
            "tool_agent",
            "input",
            {0: 19, 1.6: 64, 22.8: 256, 25: 281, 60.4: 886, 63.8: 1024, 75: 1195, 90: 1720, 100: 66_446},
        ),
        output_tokens=_lengths("tool_agent", "output", {0: 1, 25: 12, 75: 94, 90: 180, 100: 8192}),
        later_turns={},
        gap_s=_CHAT_GAP_S,
        new_tokens=_CHAT_NEW_TOKENS,
        rate={0: 0.67, 16: 0.83, 50: 1, 84: 1.17, 100: 1.36},
        shared_share=0.68,
        popularity=1.6,
        top_prompt_requests=24_534,
    ),
    "coder": Shape(
        requests=int(TABLE_II["coder"]["requests"]),
        input_tokens=_lengths(
            "coder",
            "input",
            {0: 30, 19: 886, 27: 1430, 39.6: 2883, 76: 10_749, 90: 12_776, 99.9: 16_000, 100: 25_777},
        ),
        output_tokens=_lengths("coder", "output", {0: 1, 25: 200, 75: 1000, 100: 16_384}),
        later_turns={(2, 2): 6693, (3, 5): 6906, (6, 10): 2236, (11, 54): 770},
        gap_s={0: 0.5, 10: 6.1, 50: 117.7, 90: 941.8, 99: 2800, 100: 5000},
        new_tokens=_CHAT_NEW_TOKENS,
        rate=_CHAT_RATE,
        shared_share=0.59,
        popularity=1.5,
    ),
    "reasoning": Shape(
        requests=int(TABLE_II["reasoning"]["requests"]),
        input_tokens=_lengths(
            "reasoning", "input", {0: 20, 20: 400, 31.6: 1298, 75: 5600, 90.5: 13_421, 100: 51_622}
        ),
        output_tokens=_lengths(
            "reasoning", "output", {0: 10, 12.2: 425, 75: 3900, 89.1: 8477, 97.8: 22_248, 100: 40_960}
        ),
        later_turns={(2, 2): 509, (3, 5): 503, (6, 10): 159, (11, 20): 29},
        gap_s=_CHAT_GAP_S,
        new_tokens=_CHAT_NEW_TOKENS,
        rate=_CHAT_RATE,
        shared_share=0.55,
        popularity=1.5,
    ),
}
