"""The pixels of a DICOM file."""

import io
import warnings
from collections.abc import Callable
from dataclasses import replace

import pydicom
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, pixel_array
from pydicom.uid import JPEGBaseline8Bit

from features.errors import InvalidImageError
from features.image.raster import Raster, validate_samples


def decode_dicom(
    data: bytes, check_size: Callable[[tuple[int, int]], None], decode_frame: Callable[[bytes], Raster]
) -> Raster:
    """Decode a single-frame DICOM file.

    Parameters
    ----------
    data : bytes
        The whole file.
    check_size : callable
        Called with (width, height) before any pixel is decoded.
    decode_frame : callable
        Decodes the bytes of a JPEG file.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Public files have invalid values in tags that are not used here.
        dataset = pydicom.dcmread(io.BytesIO(data))
        if "PixelData" not in dataset:
            raise InvalidImageError("the DICOM file holds no image")
        if (frame_count := int(dataset.get("NumberOfFrames") or 1)) != 1:
            raise InvalidImageError(f"the DICOM file has {frame_count} frames; export one of them")
        check_size((dataset.Columns, dataset.Rows))
        color_space = dataset.PhotometricInterpretation
        icc_profile = dataset.get("ICCProfile")
        if dataset.file_meta.TransferSyntaxUID == JPEGBaseline8Bit and color_space.startswith("YBR"):
            # This gives exactly the pixels of the JPEG file that was wrapped, in a third of pydicom's memory.
            raster = decode_frame(get_frame(dataset.PixelData, 0, number_of_frames=1))
            return replace(raster, orientation=1, icc_profile=icc_profile or raster.icc_profile)
        samples = pixel_array(dataset)  # Converts YBR to RGB.
    bit_depth = dataset.BitsStored
    if color_space == "PALETTE COLOR":
        return Raster(validate_samples(apply_color_lut(samples, dataset)), icc_profile=icc_profile)
    if color_space == "MONOCHROME1":
        samples = (1 << bit_depth) - 1 - samples
    return Raster(validate_samples(samples), 1, icc_profile, bit_depth if 8 < bit_depth < 16 else None)
