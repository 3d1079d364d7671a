"""The garbage collector's settings in the processes that Dermascale starts."""

import atexit
import gc

_FULL_COLLECTION_THRESHOLD = 1000


def defer_full_collections() -> None:
    """Make full collections rare. Each traverses every imported module, during imports and again at exit."""
    gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
