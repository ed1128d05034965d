"""Finding out what this machine is made of."""
