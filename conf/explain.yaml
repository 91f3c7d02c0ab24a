run: results/simulate  # a folder with a simulation's manifest.json and summary.json
request: null          # the request to explain, as its row in requests.parquet, from 0
window_s: null         # write a timeline of [start,end] on the run's clock
instances: null        # those to show in the window, such as [0,3]; all unless given
trace:
  path: null           # where the run's trace file is now, if it has moved
out: results/explain   # the folder for the results
