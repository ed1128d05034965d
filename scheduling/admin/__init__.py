from scheduling.admin import classes, jobs, nodes, policy

__all__ = ["classes", "jobs", "nodes", "policy"]
