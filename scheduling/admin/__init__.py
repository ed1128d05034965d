from scheduling.admin import jobs, nodes, policy

__all__ = ["jobs", "nodes", "policy"]
