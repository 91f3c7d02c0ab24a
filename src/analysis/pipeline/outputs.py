"""The names of what a run draws. They are apart from the drawing code, which is slow to import."""

BEYOND_FIGURE = "beyond_capacity"
FIGURES = (
    "fig01_goodput_fairness",
    "fig04_restore_by_tier",
    "fig05_blocking_and_budget",
    "fig07_estimator",
    "fig08_goodput",
    "fig09_ttft_by_class",
    "fig10_fairness",
    "fig11_violation_causes",
    "fig12_violations_by_length",
    "fig13_fewer_instances",
    "fig14_load",
    "fig15_load_ttft",
    "fig16_attainment_by_class",
    "capacity",
    "ablation",
    "tier2_waits",
    "sensitivity",
    "seeds",
    BEYOND_FIGURE,
)
PUBLIC_TRACES_FIGURE = "public_traces"  # drawn only when their files are present
EXTENDED_FIGURES = ("capacity", "tier2_waits", "sensitivity")
TABLES = ("table1_models", "table2_traces", "table3_slos")
LAAR_FIGURES = (
    "laar_fig1_accuracy",
    "laar_fig2_latency",
    "laar_fig3_ttca_and_success",
    "laar_fig4_ttca_gain",
    "laar_under_load",
)
