"""A package for each paper, with its experiments, figures and claims."""
