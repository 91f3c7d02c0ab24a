"""The Cascade paper, and `cascade_plus`: their experiments, figures, tables and claims."""
