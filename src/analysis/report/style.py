"""One look for every figure, and the words that stand for our keys."""

from collections.abc import Iterable
from itertools import cycle

import seaborn as sns

# Okabe and Ito's colour-blind-safe palette.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#555555", "#F0E442")
_BLUE, _ORANGE, _GREEN, _RED, _SKY, _PINK, _GREY, _YELLOW = COLOURS
# From Paul Tol's muted palette, so that nothing else wears a policy's colour.
OTHER_COLOURS = ("#332288", "#999933", "#882255", "#44AA99")
_POLICY_STYLES = {
    "fcfs": (_GREY, "o"),
    "edf": (_ORANGE, "s"),
    "sjf": (_GREEN, "^"),
    "fcfs_prefetch": (_SKY, "v"),
    "edf_demote": (_BLUE, "D"),
    "cascade_literal": (_PINK, "P"),
    "cascade": (_RED, "X"),
    "cascade_plus": ("#000000", "h"),
}
_LABELS = {
    "fcfs": "FCFS",
    "edf": "EDF",
    "sjf": "SJF",
    "fcfs_prefetch": "FCFS + prefetch",
    "edf_demote": "EDF + demotion",
    "cascade_literal": "Cascade, literal",
    "cascade": "Cascade",
    "cascade_plus": "Cascade+",
    "qoserve": "QoServe",
    "lars": "LARS",
    "vtc": "VTC",
    "continuum": "Continuum",
    "qwen25_72b": "Qwen-2.5-72B",
    "llama3_70b": "Llama-3-70B",
    "llama3_405b": "Llama-3-405B",
    "chatbot": "ChatBot",
    "tool_agent": "Tool&Agent",
    "coder": "Coder",
    "reasoning": "Reasoning",
    "mixed": "Mixed",
    "chatbot_heavy": "ChatBot Heavy",
    "tool_agent_heavy": "Tool&Agent Heavy",
    "coder_heavy": "Coder Heavy",
    "reasoning_heavy": "Reasoning Heavy",
    "uniform": "Uniform",
    "mooncake": "Mooncake",
    "azure": "Azure",
    "weka": "Weka",
    "agentic": "Agentic stand-in",
    "tpot": "TPOT",
    "paper": "paper's point",
    "matched": "matched point",
}

SMALL_PT, TEXT_PT, TITLE_PT = 6, 7, 8.5  # as printed, since figures are drawn at their final size

VIOLATIONS = "SLO violations (%)"
GOODPUT_RATIO = "Goodput (× FCFS)"


def label(key: object) -> str:
    return _LABELS.get(str(key), str(key))


def variant_label(name: str) -> str:
    """Of a policy, or of a variant such as "cascade_plus: no_keeping"."""
    policy, _, variant = name.partition(": ")
    return ", ".join(filter(None, [label(policy), variant.replace("_", " ")]))


def colour(policy: str) -> str:
    return _POLICY_STYLES.get(policy, (_YELLOW, "*"))[0]


def marker(policy: str) -> str:
    return _POLICY_STYLES.get(policy, (_YELLOW, "*"))[1]


def palette(policies: Iterable[str]) -> dict[str, str]:
    return {policy: colour(policy) for policy in policies}


def model_palette(models: Iterable[str]) -> dict[str, str]:
    return dict(zip(models, cycle(OTHER_COLOURS)))


def apply() -> None:
    sizes = ("font.size", "axes.labelsize", "xtick.labelsize", "ytick.labelsize", "legend.fontsize")
    rc = {
        "font.family": "DejaVu Sans",
        "pdf.fonttype": 42,
        **dict.fromkeys(sizes, TEXT_PT),
        "axes.titlesize": TEXT_PT,
        "axes.titlepad": 4,
        "axes.linewidth": 0.6,
        "xtick.major.pad": 0,
        "ytick.major.pad": 0,
        "grid.linewidth": 0.4,
        "lines.linewidth": 1,
        "lines.markersize": 4,
        "patch.linewidth": 0,
    }
    sns.set_theme(context="paper", style="whitegrid", palette=list(OTHER_COLOURS), rc=rc)
