"""Internal: step-time profiles, and the fits made from them."""
