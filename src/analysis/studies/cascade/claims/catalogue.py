"""Every quantitative claim of the abstract and of sections III and V, in our words.

Unless one says otherwise it is measured on Mixed at the paper's instance counts, which is the only setting
that the paper gives. Jain's index is scored as its shortfall from 1, since 15% of the index itself would
pass almost anything. A claim whose text names Cascade is also scored for Algorithm 1 as printed.
"""

from analysis.report.scoring import Claim, Expected, about, at_least, at_most
from analysis.studies.cascade.claims import measures as m
from analysis.studies.cascade.claims.evidence import Evidence
from analysis.studies.cascade.claims.measures import LLAMA_405B, LLAMAS, QWEN

_FCFS_EDF = ("fcfs", "edf")
_NO_LOAD = "none"
_AT_MATCHED = "at the matched points, which nearly fix it"

# fmt: off
CLAIMS: tuple[Claim[Evidence], ...] = (
    Claim("goodput_max", "abstract", "Cascade's goodput over FCFS's, at most (×; ours: of the three models on Mixed)",
          about(2.4, neutral=1), lambda e: [e.mixed("goodput_ratio", "cascade").max()]),
    # These are means over ten traces, and the paper gives no cluster for nine of them. We use Mixed's.
    Claim("goodput_mean", "V-B", "Cascade's goodput over FCFS's, as a mean of the models and ten traces (×)",
          about(2.4, neutral=1), lambda e: m.mean_goodput_ratio(e.recorded), testable=False,
          beside=(_AT_MATCHED, lambda e: m.mean_goodput_ratio(e.matched))),
    Claim("violations_relative", "abstract", "The share of FCFS's violation rate that Cascade removes, on that mean",
          about(0.4, neutral=0), lambda e: m.violations_removed(e.recorded), testable=False,
          beside=(_AT_MATCHED, lambda e: m.violations_removed(e.matched))),
    Claim("violations_points", "V-B", "The fall in the violation rate from FCFS to Cascade, on that mean (points)",
          about(40, neutral=0), lambda e: m.points_removed(e.recorded), testable=False,
          beside=(_AT_MATCHED, lambda e: m.points_removed(e.matched))),

    Claim("reuse_saves_compute", "III-B", "Prefill compute saved by reuse on a 64k prompt (ours: 75% cached)",
          about(0.75, neutral=0), m.compute_saved, _NO_LOAD, testable=False),
    Claim("dram_restore_fits", "III-B", "That prefix from DRAM stays within the SLO (TTFT − loosest SLO, s)",
          at_most(0, neutral=0), lambda e: m.past_slo_s(e, "DRAM"), _NO_LOAD),
    Claim("nvme_restore_misses", "III-B", "That prefix from NVMe misses the SLO (TTFT − loosest SLO, s)",
          at_least(0, neutral=0), lambda e: m.past_slo_s(e, "NVMe"), _NO_LOAD),
    Claim("fcfs_delay", "III-C", "FCFS often delays requests by tens of seconds (the worst model's p90 TTFT, s)",
          at_least(20, neutral=2), lambda e: [e.mixed("ttft_p90_s", "fcfs").max()]),
    Claim("budget_low", "III-C", "The low end of intrinsic budgets (p5, s)",
          about(2, neutral=0), lambda e: m.intrinsic_budget_s(e, 0.05), _NO_LOAD),
    Claim("budget_high", "III-C", "The high end of intrinsic budgets (s)",
          at_least(20, neutral=0), lambda e: m.intrinsic_budget_s(e, 1), _NO_LOAD),

    Claim("heavy_share", "V-A", "The heavy class's share of a heavy mix (ours: from Table II's own counts)",
          about(0.5, neutral=0.25), m.heavy_shares, _NO_LOAD),
    Claim("slo_rule", "V-A", "Table III's TTFT targets over each class's isolated p90 (×)",
          about(10, neutral=1), m.slo_multiples, _NO_LOAD),

    Claim("highest_goodput", "V-B", "Share of models and traces where FCFS, EDF or SJF beats Cascade by 1%",
          at_most(0, neutral=0.5), m.cells_lost, "matched"),
    Claim("goodput_405b", "V-B", "Cascade's goodput over FCFS's on Llama-3-405B (×)",
          about(2.7, neutral=1), lambda e: e.mixed("goodput_ratio", "cascade", model=LLAMA_405B)),
    Claim("goodput_light_traces", "V-B", "Cascade's goodput over FCFS's on Tool&Agent Heavy and Reasoning Heavy (×)",
          Expected(1.1, 1.5, neutral=1),
          lambda e: e.recorded("goodput_ratio", "cascade", trace=("tool_agent_heavy", "reasoning_heavy")),
          testable=False),
    Claim("llama_causes", "V-B", "The share of the baselines' violations on the Llamas whose largest cause is queueing",
          at_least(0.5, neutral=0.25), lambda e: [m.cause_share(e, ["queueing"], LLAMAS)]),
    Claim("qwen_causes", "V-B", "How much larger the share of restores and preemption is on Qwen than on them",
          at_least(0, neutral=0), m.memory_causes_lead),
    Claim("qwen_fcfs_violations", "V-B", "FCFS's violations on Qwen (requests)",
          about(1.5e5, neutral=4e3), lambda e: e.mixed("violations", "fcfs", model=QWEN)),
    Claim("qwen_cascade_violations", "V-B", "Cascade's violations on Qwen (requests)",
          about(4e3, neutral=1.5e5), lambda e: e.mixed("violations", "cascade", model=QWEN)),
    Claim("blocking_removed", "V-B", "The share of queueing and preemption violations that Cascade removes",
          about(1, neutral=0), m.blocking_removed),

    Claim("fcfs_second_peak", "V-C", "Where FCFS's and EDF's slow requests lie on Qwen (p90 TTFT, s)",
          Expected(100, 1000, neutral=4.23), lambda e: e.mixed("ttft_p90_s", _FCFS_EDF, model=QWEN)),
    Claim("cascade_peak", "V-C", "Where Cascade's requests lie on Qwen (median TTFT, s)",
          about(0.1, neutral=100), lambda e: e.mixed("ttft_p50_s", "cascade", model=QWEN)),
    Claim("fcfs_bins", "V-C", "FCFS's and EDF's violation rate in every length bin and model",
          Expected(0.5, 0.7, neutral=0.15), lambda e: m.bin_violations(e, _FCFS_EDF)),
    Claim("sjf_shortest", "V-C", "SJF's violation rate on the shortest half",
          Expected(0.12, 0.16, neutral=0.5), lambda e: m.bin_violations(e, "sjf", "p0-50")),
    Claim("sjf_longest", "V-C", "SJF's violation rate on the longest 1%",
          Expected(0.65, 0.72, neutral=0.16), lambda e: m.bin_violations(e, "sjf", "p99+")),
    Claim("cascade_bins", "V-C", "Cascade's violation rate in every length bin and model",
          Expected(0.02, 0.15, neutral=0.5), lambda e: m.bin_violations(e, "cascade")),
    Claim("cascade_fair", "V-C", "Cascade's 1 − Jain over classes",
          at_most(0.02, neutral=0.05), lambda e: 1 - e.mixed("jain_class", "cascade")),
    Claim("cascade_fair_everywhere", "V-C", "Cascade's 1 − Jain over classes, on every trace",
          at_most(0.02, neutral=0.05), lambda e: 1 - e.matched("jain_class", "cascade"), "matched"),
    Claim("sjf_unfair", "V-C", "SJF's 1 − Jain over classes on Coder Heavy and ChatBot Heavy, Llama-3-405B",
          about(0.4, neutral=0.05),
          lambda e: 1 - e.matched("jain_class", "sjf", model=LLAMA_405B, trace=("coder_heavy", "chatbot_heavy")),
          "matched", testable=False),
    Claim("fcfs_fair", "V-C", "FCFS's and EDF's 1 − Jain over classes",
          Expected(0.01, 0.05, neutral=0.4), lambda e: 1 - e.mixed("jain_class", _FCFS_EDF)),
    Claim("fcfs_reasoning", "V-C", "FCFS's and EDF's 1 − Jain on Reasoning, Qwen (ours: over lengths)",
          about(0.09, neutral=0), lambda e: 1 - e.matched("jain_length", _FCFS_EDF, model=QWEN, trace="reasoning"),
          "matched", testable=False),

    Claim("fewer_fcfs_goodput", "V-D", "FCFS's and EDF's goodput with two instances fewer (× FCFS with all)",
          about(0.05, neutral=1), lambda e: e.fewer("goodput_ratio", _FCFS_EDF, value=2)),
    Claim("fewer_fcfs_violations", "V-D", "Their violation rate there",
          at_least(0.9, neutral=0.16), lambda e: e.fewer("violation_rate", _FCFS_EDF, value=2)),
    Claim("fewer_cascade_goodput", "V-D", "Cascade's goodput on 7 Qwen instances (× FCFS on 9)",
          about(2.4, neutral=1), lambda e: e.fewer("goodput_ratio", "cascade", model=QWEN, value=2)),
    Claim("fewer_cascade_violations", "V-D", "Cascade's violation rate there",
          at_most(0.16, neutral=0.9), lambda e: e.fewer("violation_rate", "cascade", model=QWEN, value=2)),
    Claim("fewer_gpus", "V-D", "The share of Qwen's GPUs that Cascade can lose and still match FCFS's goodput",
          at_least(0.22, neutral=0), m.gpus_saved),
    Claim("light_load_close", "V-D", "The least goodput of the baselines and Cascade over the most, Qwen at 32 QPS",
          about(1, neutral=0.5), m.goodput_spread),
    Claim("load_fcfs_goodput", "V-D", "FCFS's and EDF's goodput at 48 QPS (× FCFS at 32)",
          about(0.05, neutral=1), lambda e: e.load("goodput_ratio", _FCFS_EDF, value=48)),
    Claim("load_fcfs_violations", "V-D", "Their violation rate at 48 QPS",
          at_least(0.9, neutral=0.14), lambda e: e.load("violation_rate", _FCFS_EDF, value=48)),
    Claim("load_sjf_goodput", "V-D", "SJF's goodput at 48 QPS (× FCFS at 32)",
          about(0.47, neutral=1), lambda e: e.load("goodput_ratio", "sjf", value=48)),
    Claim("load_sjf_violations", "V-D", "SJF's violation rate at 48 QPS",
          about(0.43, neutral=0.14), lambda e: e.load("violation_rate", "sjf", value=48)),
    Claim("load_cascade_goodput", "V-D", "Cascade's goodput at 48 QPS (× FCFS at 32)",
          about(1.5, neutral=1), lambda e: e.load("goodput_ratio", "cascade", value=48)),
    Claim("load_cascade_violations", "V-D", "Cascade's violation rate at 48 QPS",
          about(0.14, neutral=0.9), lambda e: e.load("violation_rate", "cascade", value=48)),
    Claim("fcfs_crosses_target", "V-D", "FCFS and EDF pass the target by 36 QPS (p95 TTFT − loosest SLO, s)",
          at_least(0, neutral=0), lambda e: e.load("ttft_p95_s", _FCFS_EDF, value=36) - m.loosest_slo_s(e)),
    Claim("load_fcfs_ttft", "V-D", "Their p95 TTFT at 48 QPS (s)",
          about(1000, neutral=4.23), lambda e: e.load("ttft_p95_s", _FCFS_EDF, value=48)),
    Claim("load_sjf_ttft", "V-D", "At 48 QPS, SJF's median is under the loosest SLO and its p95 over (by, s)",
          at_least(0, neutral=0), m.sjf_straddles_target),
    Claim("load_cascade_ttft", "V-D", "Cascade's p95 TTFT at 48 QPS, under the loosest SLO (s)",
          about(3.5, neutral=4.23), lambda e: e.load("ttft_p95_s", "cascade", value=48)),
    Claim("best_in_every_class", "V-D", "Share of classes and models where FCFS, EDF or SJF beats Cascade by 1%",
          at_most(0, neutral=0.5), m.classes_lost),
)
# fmt: on
