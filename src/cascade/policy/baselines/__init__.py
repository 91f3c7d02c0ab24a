"""Published schedulers, each as a policy file. They all restore in the background, as `fcfs_prefetch` does."""
