"""What a replay is given and what it comes to. The replay itself is in `scheduling.simulator`."""
