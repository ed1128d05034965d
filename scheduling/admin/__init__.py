"""The admin pages for nodes, partitions, jobs, host classes and policy."""

from scheduling.admin import classes, jobs, machine, maintenance, nodes, partitions, policy

__all__ = ["classes", "jobs", "machine", "maintenance", "nodes", "partitions", "policy"]
