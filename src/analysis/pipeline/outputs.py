"""The names of what a run draws. They are apart from the drawing code, which is slow to import."""

PLUS_FIGURE = "beyond_capacity"
BEYOND_FIGURE = PLUS_FIGURE  # its name in released Snakefiles
FIGURES = (
    "goodput_against_load",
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
    PLUS_FIGURE,
)
PUBLIC_TRACES_FIGURE = "public_traces"  # drawn only when their files are present
EXTENDED_FIGURES = ("capacity", "tier2_waits", "sensitivity")
# Each is drawn by the experiment of its name, in a run that has the fleet study.
FLEET_FIGURES = ("fleet_routers", "fleet_tiers", "fleet_prefill")
TABLE_TITLES = {
    "table1_models": "Table I: models",
    "table2_traces": "Table II: traces",
    "table3_slos": "Table III: SLO targets",
}
TABLES = tuple(TABLE_TITLES)
LAAR_FIGURES = (
    "laar_fig1_accuracy",
    "laar_fig2_latency",
    "laar_fig3_ttca_and_success",
    "laar_fig4_ttca_gain",
    "laar_under_load",
)
