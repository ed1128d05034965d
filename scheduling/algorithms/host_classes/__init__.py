"""Keeping a job on nodes that round alike, after BOINC's homogeneous redundancy."""
