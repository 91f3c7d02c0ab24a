"""The two papers' quantitative claims, scored on a run."""
