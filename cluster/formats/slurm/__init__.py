"""Slurm's syntax, and the node files that people bring in it."""
