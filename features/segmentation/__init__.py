"""Automatic lesion segmentation, for images that have no mask."""

from features.segmentation.segmenters import Segmentation, get_segmenter_identity, segment_image

__all__ = ["Segmentation", "get_segmenter_identity", "segment_image"]
