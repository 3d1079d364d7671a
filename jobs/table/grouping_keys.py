"""The hashed identifiers by which a saved model recognizes images that are related to its training set."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class GroupingKeys:
    """Everything that can put another image into a group with one of these images. It holds no ID as text.

    Attributes
    ----------
    key_rows : int64 ndarray of shape (key_count,)
        Row index of the image that each key belongs to.
    keys : uint64 ndarray of shape (key_count,)
        Hash of a content hash, an ISIC image number, a patient ID or a lesion ID.
    is_patient_key : bool ndarray of shape (key_count,)
        Whether the key identifies a patient. The other keys identify a lesion or an image.
    hashes : uint8 ndarray of shape (signature_count, 32)
        Packed perceptual hashes.
    thumbnails : uint8 ndarray of shape (signature_count, 512)
        Packed sign thumbnails.
    alias_sources : list of str
        The hospitals whose patient and lesion IDs were hashed.
    keypoints : dict of str to ndarray
        The rest of each signature's descriptor, from `export_keypoints`. Empty in models of release 0.1.0.
    """

    key_rows: NDArray[np.int64]
    keys: NDArray[np.uint64]
    is_patient_key: NDArray[np.bool_]
    hashes: NDArray[np.uint8]
    thumbnails: NDArray[np.uint8]
    alias_sources: list[str]
    keypoints: dict[str, np.ndarray] = field(default_factory=dict)
