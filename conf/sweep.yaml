# `cascade simulate --multirun` and `cascade.sweep`.
defaults: [config, _self_]

sweep:
  workers: null   # processes; one for each core unless given
  requests: true  # whether each run's folder gets its requests.parquet
  mlflow: false   # log every run into results/mlflow.db
  name: null      # the runs' `sweep` tag in MLflow; the date and time unless given
