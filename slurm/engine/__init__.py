"""Running jobs on Slurm, on a site where Sharewood decides."""
