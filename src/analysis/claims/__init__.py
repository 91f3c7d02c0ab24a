"""The Cascade paper's quantitative claims, scored on a run."""
