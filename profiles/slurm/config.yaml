# snakemake --profile profiles/slurm all
# Every node must see this folder and its environment. profiles/default applies too.
executor: slurm
jobs: 100
cores: 800        # over all jobs
max-threads: 8    # for a live engine; every other job takes one
latency-wait: 60  # for a shared disk to show a job's files

# Your cluster's names go here.
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition
