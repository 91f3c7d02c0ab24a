"""What a user should know about a search, from the summaries of its runs."""

from collections.abc import Sequence

from cascade.planning.search import CapacityTargets, Summary


def rate_notes(summaries: Sequence[Summary], targets: CapacityTargets, rate: str) -> list[str]:
    """Of a search over multiples of `rate`."""
    passed = [summary for summary in summaries if targets.met_by(summary)]
    if not passed:
        slowest = min(summaries, key=lambda summary: summary["speedup"])
        return [
            f"No rate meets the rule at cluster.instances={slowest['instances']}: "
            f"at {slowest['speedup']:.2g}× {rate}, {shortfall(slowest, targets)}."
        ]
    fastest = max(passed, key=lambda summary: summary["speedup"])
    if len(passed) == len(summaries):
        return [
            f"Every rate up to {fastest['speedup']:.2g}× meets the rule: the trace is too short to find a limit."
        ]
    if fastest["span_s"] < max(slo["ttft_s"] for slo in fastest["slo"].values()) * 10:
        return [
            f"At the highest rate the trace lasts only {fastest['span_s']:.3g} s, under ten TTFT targets. "
            "Queues have little time to build, so a longer trace would carry less."
        ]
    return []


def session_notes(summaries: Sequence[Summary], targets: CapacityTargets) -> list[str]:
    """Of a search over the sessions in flight."""
    passed = [summary for summary in summaries if targets.met_by(summary)]
    if not passed:
        least = min(summaries, key=lambda summary: summary["concurrency"])
        return [
            f"No number of sessions meets the rule at cluster.instances={least['instances']}: "
            f"with {least['concurrency']:,}, {shortfall(least, targets)}."
        ]
    most = max(passed, key=lambda summary: summary["concurrency"])
    if len(passed) == len(summaries):
        return [f"Every number of sessions up to {most['concurrency']:,} meets the rule."]
    if most["sessions_cut"] > most["sessions"]:
        return [
            f"At the most sessions, {most['sessions']:,} were measured whole and {most['sessions_cut']:,} were cut, "
            "so long ones count too little. Raise load.duration_s, or lower load.max_idle_s."
        ]
    return []


def rejection_notes(alone: Summary) -> list[str]:
    if not alone["rejected"]:
        return []
    return [
        f"{alone['rejected']:,} of the trace's {alone['requests']:,} turns exceed the context or HBM. Each is "
        "rejected and counts as a miss, and its session goes on. trace.input_scale shortens them."
    ]


def shortfall(summary: Summary, targets: CapacityTargets) -> str:
    if targets.met_by(summary, shedding=True):
        return f"the p99 TTFT is {summary['ttft_p99_s']:.3g} s, over {targets.ttft_p99_s:g} s"
    name, share = min(summary["attainment_by_length"].items(), key=lambda item: item[1])
    return f"{share:.1%} of length bin {name} meet their SLO, under {targets.attainment:.1%}"
