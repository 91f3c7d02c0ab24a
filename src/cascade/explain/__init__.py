"""`cascade explain`: runs a stored simulation again, and watches the engine from outside."""
