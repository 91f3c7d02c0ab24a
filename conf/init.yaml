out: null  # the folder; `cascade init DIR` is short for out=DIR
