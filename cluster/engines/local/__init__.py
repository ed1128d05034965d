"""Running jobs as processes on this machine."""
