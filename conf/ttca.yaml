attempts: null    # a CSV of request_id, attempt, model, latency_s, correct
max_attempts: 10  # a request with no correct answer by then is censored
resamples: 2000   # of the bootstrap
seed: 0
out: results/ttca
