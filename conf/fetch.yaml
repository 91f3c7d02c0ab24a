datasets: [bailian, mooncake, azure]
mirror: null  # the URL of a folder with the same files, in place of the public addresses
out: data/traces
