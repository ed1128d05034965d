from scheduling.admin import classes, jobs, nodes, policy, slurm

__all__ = ["classes", "jobs", "nodes", "policy", "slurm"]
