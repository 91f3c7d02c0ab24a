"""Jobs, the store that shares their outputs between runs, and tracking in MLflow."""
