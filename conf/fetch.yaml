datasets: [bailian, mooncake, azure]  # and weka, which is over 460 MB
mirror: null  # the URL of a folder with the same files, in place of the public addresses
out: data/traces
