import atexit
import os
import shutil
import tempfile

os.environ["SHAREWOOD_HOME"] = tempfile.mkdtemp(prefix="sharewood-tests-")
os.environ["SHAREWOOD_TIME_ZONE"] = "UTC"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
atexit.register(shutil.rmtree, os.environ["SHAREWOOD_HOME"], ignore_errors=True)

from sharewood.settings import *  # noqa: E402, F403
