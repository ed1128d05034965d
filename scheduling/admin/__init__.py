"""The admin pages for nodes, jobs, host classes and policy."""

from scheduling.admin import classes, jobs, nodes, policy

__all__ = ["classes", "jobs", "nodes", "policy"]
