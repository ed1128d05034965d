import gc
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from live.arrays import from_blob, to_blob


def test_arrays_are_read_on_two_threads_at_once():
    blob, usual, others = to_blob(ids=np.arange(3)), gc.get_threshold(), []

    def hand_over(phase, info):
        """Lets another thread read in mid-collection, as a finalizer that waits would."""
        if threading.current_thread() is threading.main_thread() and phase == "start":
            others.append(other_thread.submit(from_blob, blob))
            wait(others[-1:], timeout=0.005)

    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(from_blob, blob).result()
        gc.set_threshold(1, 10**6)
        gc.callbacks.append(hand_over)
        try:
            own = from_blob(blob)
        finally:
            gc.callbacks.remove(hand_over)
            gc.set_threshold(*usual)
    assert all(read["ids"].tolist() == [0, 1, 2] for read in [own, *(o.result() for o in others)])
