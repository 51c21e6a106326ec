"""Recognition of less common formats by their first bytes."""

import re

# A DICOM preamble may be a TIFF header, so DICOM is also tested before TIFF.
_DICOM_SIGNATURE = b"DICM"
_DICOM_SIGNATURE_OFFSET = 128
DICOM_HEADER_BYTES = _DICOM_SIGNATURE_OFFSET + len(_DICOM_SIGNATURE)

_SIGNATURE_BY_FORMAT = {
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "AVIF": rb".{4}ftyp(?:.{4}){0,8}avi[fs]",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc",
    "Radiance HDR": rb"#\?(?:RADIANCE|RGBE)",
    "HEIF": rb".{4}ftyp(?:hei|hev|m[is]f1)",
    "camera raw": rb".{4}ftypcrx|FUJIFILM|IIR[OS]|MMOR|IIU\0|II\x1a\0\0\0HEAP",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "FITS": rb"SIMPLE  =",
    "NRRD": rb"NRRD",
    "NIfTI": rb".{344}n[+i]1\0",
    "MRC": rb".{208}MAP ",
    "CZI": rb"ZISRAW",
    "ND2": rb"\xda\xce\xbe\x0a",
    "XCF": rb"gimp xcf",
    "PAM": rb"P7\s",
    "colour PFM": rb"PF\s",
    "PDF": rb"%PDF",
}


def is_dicom(header: bytes) -> bool:
    """Return whether a file that starts with `header` is DICOM."""
    return header.startswith(_DICOM_SIGNATURE, _DICOM_SIGNATURE_OFFSET)


def identify_format(data: bytes) -> str | None:
    """Return the name of the format of `data`, or None if it is none of the less common ones."""
    if is_dicom(data):
        return "DICOM"
    for name, signature in _SIGNATURE_BY_FORMAT.items():
        if re.match(signature, data, re.DOTALL):
            return name
    return None
