"""Bulk import of image files, in the calling process."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import BaseModel

from streetrisk.errors import InvalidInputError
from streetrisk.inference.image.reader import read_image_bytes
from streetrisk.inference.image.sphere import Projection
from streetrisk.inference.image.stitching import validate_pixels
from streetrisk.progress import ProgressCallback
from streetrisk.providers.directory import list_image_files, read_image_locations
from streetrisk.service.context import Context
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.pipeline import PreparedItem, score_panoramas
from streetrisk.service.panoramas.storage import PanoramaUpload, open_geotagged_image, prepare_panorama
from streetrisk.service.validation import check_area_name, sanitise_file_name


class ImportedFile(BaseModel):
    file: str
    id: str
    lat: float
    lon: float
    h3: str
    expected_per_year: float


class SkippedFile(BaseModel):
    file: str
    reason: str


class ImportReport(BaseModel):
    imported: list[ImportedFile] = []
    skipped: list[SkippedFile] = []


def import_panoramas(
    context: Context,
    paths: Sequence[Path],
    locations_path: Path | None,
    area: str,
    progress: ProgressCallback,
    *,
    projection: Projection | None = None,
    fov_deg: float | None = None,
) -> ImportReport:
    """Score and store the images in `paths`. An invalid image is skipped, and a stored one is not scored again.

    `locations_path` is a table whose values override the images' metadata, `projection` and `fov_deg`.
    """
    check_area_name(area)
    image_paths = list_image_files(paths)
    locations = read_image_locations(image_paths, locations_path) if locations_path else {}
    detector = load_active_detector(context)

    def prepare_file(path: Path) -> PreparedItem[str]:
        """Return the reason for skipping the file, which is empty for a valid one, and its panorama."""
        upload = PanoramaUpload(path.name, area=area, projection=projection, fov_deg=fov_deg)
        if path in locations:
            overrides = {name: value for name, value in asdict(locations[path]).items() if value is not None}
            upload = replace(upload, **overrides)
        try:
            content = read_image_bytes(path)
            image = open_geotagged_image(content, upload)
            # `prepare_panorama` makes the other checks, so a tagged panorama is decoded only once.
            if image.is_extent_assumed:
                validate_pixels(image)
            return "", prepare_panorama(context, detector, content, upload)
        except InvalidInputError as error:
            if error.code == "missing_position":
                # A bulk import has no `lat` and `lon` parameters.
                return "The image has no usable GPS position in its EXIF tags. List it in a locations table.", None
            return str(error), None

    report = ImportReport()
    with closing(score_panoramas(context, detector, image_paths, prepare_file)) as results:
        for index, (skip_reason, panorama) in enumerate(results):
            file_name = sanitise_file_name(str(image_paths[index]))
            if panorama:
                rate = panorama.collisions.expected_per_year
                report.imported.append(ImportedFile(**dict(panorama), file=file_name, expected_per_year=rate))
            else:
                report.skipped.append(SkippedFile(file=file_name, reason=skip_reason))
            progress("Importing panoramas", (index + 1) / len(image_paths))
    return report
