datasets: [bailian, mooncake, azure]  # those to download; weka, which is over 460 MB, is the other choice
mirror: null  # the URL of a folder with the same files, in place of the public addresses
out: data/traces                      # the folder for the traces
