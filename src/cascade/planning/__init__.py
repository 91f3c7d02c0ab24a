"""`cascade plan`: the fewest instances and the highest load that meet the capacity rule."""
