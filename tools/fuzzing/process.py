"""The process in which cases run."""

import os
import resource
import tempfile
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

import ringlet

# Address space, of which an arena that is never touched takes much; and memory that is in use.
MOST_MAPPED_BYTES, MOST_RESIDENT_BYTES = 12 << 30, 3 << 29


@contextmanager
def prepared():
    """With everything imported, one thread for NumPy, and a cache of its own."""
    ringlet.quantize, ringlet.verify, ringlet.pack  # noqa: B018
    with tempfile.TemporaryDirectory() as cache, threadpool_limits(1):
        os.environ["RINGLET_CACHE_DIR"] = cache
        yield


def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MAPPED_BYTES,) * 2)
