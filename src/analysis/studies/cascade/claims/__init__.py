"""The Cascade paper's quantitative claims, and how each is measured on a run."""
