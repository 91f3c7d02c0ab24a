"""What a real server adds to kernel times, and its fit to measured points."""
