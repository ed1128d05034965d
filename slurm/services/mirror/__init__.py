"""Reading a Slurm site into Sharewood's own tables."""
