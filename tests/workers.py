"""A pytest plugin that says which tests one worker runs together, and keeps a worker's memory bounded."""

import gc
import sys

import pytest

# Tracing makes millions of objects, and each full collection scans them all. So Python's own collections are made
# rare, and a job postpones them further. But a discarded graph is one large cycle, and a long run would fill 24 GB.
gc.set_threshold(50_000, 20, 20)
_BLOCKS_BETWEEN_COLLECTIONS = 4_000_000  # These hold on to a gigabyte or two, most of it inside TensorFlow.
_BLOCKS_IN_USE = pytest.StashKey[int]()


def pytest_itemcollected(item):
    """The tests of a file share their jobs, and so do all the files of the laws."""
    is_law = item.path.parent.name == "laws"
    item.add_marker(pytest.mark.xdist_group("laws" if is_law else item.nodeid.partition("::")[0]))


def pytest_collection_finish(session):
    session.stash[_BLOCKS_IN_USE] = sys.getallocatedblocks()


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    stash = item.session.stash
    if sys.getallocatedblocks() > stash[_BLOCKS_IN_USE] + _BLOCKS_BETWEEN_COLLECTIONS:
        gc.collect()
        stash[_BLOCKS_IN_USE] = sys.getallocatedblocks()
