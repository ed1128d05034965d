"""The scheduling loop, which stores what the pure algorithms decide."""
