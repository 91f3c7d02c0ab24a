"""How often, and how fast, real models answer right: the workload, its measurement and LAAR's fits."""
