"""Requests, written as each tool writes them. A request is its time in ms, its input and its output."""

import json
from datetime import UTC, datetime

EPOCH_MS = 1_750_000_000_000


def plain(requests):
    return [{"time_ms": ms, "input_tokens": isl, "output_tokens": osl} for ms, isl, osl in requests]


def by_column(requests):
    return [{name: [row[name] for row in plain(requests)] for name in plain(requests)[0]}]


def vllm_bench(requests):
    times_ms, inputs, outputs = map(list, zip(*requests, strict=True))
    totals = {
        "completed": len(inputs),
        "total_input_tokens": sum(inputs),
        "total_output_tokens": sum(outputs),
    }
    lists = {
        "input_lens": inputs,
        "output_lens": outputs,
        "start_times": [(45_000_000 + ms) / 1000 for ms in times_ms],
    }
    return [{"date": "20260101-120000", "burstiness": float("inf"), **totals, **lists}]


def aiperf_export(requests):
    return [
        {
            "metadata": {
                "x_correlation_id": f"c{ms}",
                "request_start_ns": (EPOCH_MS + ms) * 10**6,
                "benchmark_phase": "profiling",
                "was_cancelled": False,
            },
            "metrics": {
                "input_sequence_length": {"value": isl, "unit": "tokens"},
                "output_sequence_length": {"value": osl, "unit": "tokens"},
            },
            "error": None,
        }
        for ms, isl, osl in requests
    ]


def guidellm(requests, start="request_start_time", **totals):
    listed = [
        {start: (EPOCH_MS + ms) / 1000, "prompt_tokens": isl, "output_tokens": osl, "total_tokens": isl + osl}
        | {"input_metrics": {"text_tokens": isl}}
        for ms, isl, osl in requests
    ]
    benchmark = {
        "config": {"strategy": {"type_": "poisson", "rate": 1.0}},
        "metrics": {"request_totals": {"successful": len(listed), "errored": 0} | totals},
        "requests": {"successful": listed, "errored": []},
    }
    return [{"metadata": {"version": 1}, "benchmarks": [benchmark]}]


def usage(isl, osl, names=("input", "output")):
    return {f"gen_ai.usage.{name}_tokens": count for name, count in zip(names, (isl, osl), strict=True)}


def otlp(requests):
    """As the Collector's file exporter writes vLLM's spans: a batch on each line, with 64-bit numbers as text."""
    spans = [
        {
            "traceId": f"{ms:032x}",
            "spanId": "00000000000000a1",
            "startTimeUnixNano": str((EPOCH_MS + ms) * 10**6),
            "attributes": [
                {"key": key, "value": {"intValue": str(count)}}
                for key, count in usage(isl, osl, ("prompt", "completion")).items()
            ],
        }
        for ms, isl, osl in requests
    ]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in spans]


def jaeger(requests):
    spans = [
        {"traceID": "t", "spanID": f"s{ms}", "startTime": (EPOCH_MS + ms) * 1000}
        | {"tags": [{"key": key, "type": "int64", "value": count} for key, count in usage(*counts).items()]}
        for ms, *counts in requests
    ]
    return [{"data": [{"traceID": "t", "spans": spans}]}]


def span(ms, attributes, name=None, parent=None):
    """As the SDK's console exporter writes one."""
    start = datetime.fromtimestamp((EPOCH_MS + ms) / 1000, UTC).isoformat()
    context = {"trace_id": "0x1", "span_id": name or f"0x{ms:x}"}
    return {"context": context, "parent_id": parent, "start_time": start, "attributes": attributes}


def llmservingsim(requests):
    return [
        {"input_toks": isl, "output_toks": osl, "arrival_time_ns": ms * 10**6} for ms, isl, osl in requests
    ]


def llmservingsim_log(requests):
    return [
        {"input_toks": isl, "output_toks": osl, "arrival_time": (EPOCH_MS + ms) / 1000, "first_token_ts": 7.5}
        for ms, isl, osl in requests
    ]


def llmservingsim_output(requests):
    return [
        {
            "instance id": 0,
            "input": isl,
            "output": osl,
            "arrival": ms * 10**6,
            "end_time": 9,
            "queuing_delay": 0,
        }
        for ms, isl, osl in requests
    ]


def blis(requests):
    return [
        {"prefix_group": "g", "prefix_length": isl // 2, "input_tokens": isl - isl // 2, "output_tokens": osl}
        | {"server_input_tokens": isl, "arrival_time_us": 1000 * ms, "send_time_us": 0}
        for ms, isl, osl in requests
    ]


def anthropic(requests):
    return [
        {"time_ms": ms}
        | {
            "usage": {
                "input_tokens": isl - isl // 2,
                "cache_read_input_tokens": isl // 2,
                "output_tokens": osl,
            }
        }
        for ms, isl, osl in requests
    ]


def ragpulse(requests):
    return [
        {"timestamp": str(ms / 1000), "input_length": isl, "output_length": osl}
        | {"hash_ids": {"sys_prompt": [1], "passages_ids": [], "user_input": [2 + ms]}}
        for ms, isl, osl in requests
    ]


# By name: the format that a note gives, and the file's objects.
LAYOUTS = {
    "rows": ("generic", plain),
    "a list in a document": ("generic", lambda requests: [{"v": 1, "log": {"requests": plain(requests)}}]),
    "by column": ("generic", by_column),
    "metadata first": ("generic", lambda requests: [{"created": 1, "gpu": "H100"}, *plain(requests)]),
    "cached apart": ("generic", anthropic),
    "vllm bench": ("vllm bench serve", vllm_bench),
    "AIPerf": ("AIPerf export", aiperf_export),
    "GuideLLM": ("GuideLLM", guidellm),
    "GuideLLM 0.3": ("GuideLLM", lambda requests: guidellm(requests, "start_time")),
    "OTLP": ("OpenTelemetry", otlp),
    "Jaeger": ("OpenTelemetry", jaeger),
    "console spans": ("OpenTelemetry", lambda requests: [span(ms, usage(*rest)) for ms, *rest in requests]),
    "LLMServingSim": ("LLMServingSim", llmservingsim),
    "LLMServingSim's log": ("LLMServingSim", llmservingsim_log),
    "LLMServingSim's output": ("LLMServingSim output", llmservingsim_output),
    "BLIS": ("BLIS", blis),
    "RAGPulse": ("RAGPulse", ragpulse),
}
SAVINGS = {
    "lines": lambda objects: "".join(json.dumps(each) + "\n" for each in objects),
    "indented": lambda objects: "".join(json.dumps(each, indent=1) + "\n" for each in objects),
    "array": json.dumps,
    "indented array": lambda objects: json.dumps(objects, indent="\t"),
}
