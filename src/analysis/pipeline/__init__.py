"""What the Snakemake pipeline runs: the plan of its jobs, and the jobs themselves."""
