"""Admins' edits and the site's upkeep, where those must look at jobs."""
