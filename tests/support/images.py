"""Synthetic image files with the metadata that cameras write."""

import io

import numpy as np
from PIL import Image, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

LYON = (45.7482, 4.84372)


def make_gps_tags(lat, lon, heading=None):
    def to_sexagesimal(degrees):
        minutes, seconds = divmod(abs(degrees) * 3600, 60)
        return *divmod(minutes, 60), round(seconds, 4)

    tags = {
        GPS.GPSLatitude: to_sexagesimal(lat),
        GPS.GPSLatitudeRef: "N" if lat >= 0 else "S",
        GPS.GPSLongitude: to_sexagesimal(lon),
        GPS.GPSLongitudeRef: "E" if lon >= 0 else "W",
    }
    return tags if heading is None else tags | {GPS.GPSImgDirection: heading}


def make_gpano_xmp(as_elements=False, **properties):
    attributes = "" if as_elements else " ".join(f'GPano:{name}="{value}"' for name, value in properties.items())
    elements = "".join(f"<GPano:{name}>{value}</GPano:{name}>" for name, value in properties.items() if as_elements)
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" {attributes}>{elements}'
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def make_noise_image(size, seed=0):
    """Return smooth colour noise, which survives lossy compression."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)).resize(size)


def make_image_bytes(image=(320, 240), kind="JPEG", *, gps=None, exif_tags=None, orientation=None, xmp=None, seed=0):
    """Encode `image`, a Pillow image or the size of a noise image, in the format `kind`."""
    if isinstance(image, tuple):
        image = make_noise_image(image, seed)
    tags = {
        IFD.GPSInfo: gps,
        IFD.Exif: exif_tags,
        Base.Orientation: orientation,
        Base.XMLPacket: xmp if kind == "TIFF" else None,
    }
    exif = Image.Exif()
    exif.update({tag: value for tag, value in tags.items() if value})
    options = {"xmp": xmp} if xmp else {}
    if xmp and kind == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", xmp.decode())
    file = io.BytesIO()
    image.save(file, kind, exif=exif.tobytes(), **options)
    return file.getvalue()
