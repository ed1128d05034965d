"""Reading a Slurm site into Sharewood's own tables, and writing share edits back."""
