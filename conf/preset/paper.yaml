# @package _global_
# The Cascade paper's setting, which the other files of this folder already hold.
preset: paper
