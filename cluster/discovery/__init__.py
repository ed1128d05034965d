"""Discovery of what this machine is made of."""
