"""All that talks to a Slurm: the engine, the mirror and write-back."""
