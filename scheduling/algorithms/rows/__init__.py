"""Jobs that share cores: Slurm's partition rows, and the time slices between them."""
