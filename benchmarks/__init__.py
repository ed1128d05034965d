import os

# As the `sharewood` command does, so that all the work is on the thread that is timed.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
