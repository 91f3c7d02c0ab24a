"""`cascade plan`: the fewest instances and the highest rate that meet the capacity rule."""
