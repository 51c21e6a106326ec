"""Recognition of image files and Zarr arrays by name."""

TIFF_SUFFIXES = frozenset({"tif", "tiff", "btf", "tf8", "svs", "lsm", "ndpi", "qptiff", "scn", "bif"})

_OTHER_SUPPORTED_SUFFIXES = (
    "png apng jpg jpeg jpe jfif mpo jls bmp dib gif webp pgm ppm pbm pnm pfm ras sun "
    "jp2 j2k j2c jpc jpf jpx avif jxl jxr wdp hdr psd tga pcx sgi dds qoi"
)
# There is no decoder for these. They are listed as samples, so that they are reported as bad images.
_UNSUPPORTED_SUFFIXES = (
    "heic heif raw cr2 cr3 crw nef nrw arw dng orf raf rw2 pef srw dcm dicom nii "
    "nrrd mha mrc dm3 dm4 czi nd2 lif mrxs fits exr pam xcf"
)

IMAGE_SUFFIXES = TIFF_SUFFIXES.union(_OTHER_SUPPORTED_SUFFIXES.split(), _UNSUPPORTED_SUFFIXES.split())
"""The suffixes of image files, in lower case and without the dot."""

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
"""A directory that contains one of these metadata files is a Zarr array or group."""


def is_zarr_path(path: str) -> bool:
    """Return whether a sample's `path` names a Zarr array.

    Discovery appends "/" to the path of a Zarr array whose name does not end in ".zarr".
    """
    return path.endswith(("/", ".zarr"))
