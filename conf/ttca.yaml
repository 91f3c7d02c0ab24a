attempts: null      # a table of request_id, attempt, model, latency_s, correct
decimal_mark: null  # point or comma, if a number such as 1,300 could be read either way
max_attempts: 10    # a request with no correct answer by then is censored
resamples: 2000     # how many the bootstrap draws
seed: 0             # of the bootstrap
out: results/ttca   # the folder for the results
