from contextlib import ExitStack

import pytest

from streetrisk.service.models.detectors import import_model
from tests.support.mock_providers import MockCatalogue, serve_catalogue


@pytest.fixture
def start_provider(context):
    """A function that starts a `MockCatalogue` and makes it the context's imagery provider."""
    with ExitStack() as stack:

        def start_catalogue(*arguments, **options):
            catalogue = stack.enter_context(serve_catalogue(MockCatalogue(*arguments, **options)))
            context.settings = catalogue.build_settings(context.settings)
            return catalogue

        yield start_catalogue


@pytest.fixture(scope="session")
def stub_detector_directory(tmp_path_factory):
    from tests.support.stub_detector import write_stub_detector

    return write_stub_detector(tmp_path_factory.mktemp("stub_detector"))


@pytest.fixture
def stub_detector(context, stub_detector_directory):
    """The stub detector, imported and active."""
    from tests.support.stub_detector import patch_backbone

    with patch_backbone():
        yield import_model(context, stub_detector_directory)


@pytest.fixture
def scored_positions(stub_detector, monkeypatch):
    """The position of each image that the stub detector has processed in this process."""
    from streetrisk.inference.panorama.detector import Detector

    positions = []
    detect_batch = Detector.detect_batch

    def record_and_detect(detector, batch):
        positions.extend(preprocessed.image.metadata.lat_lon for preprocessed in batch)
        return detect_batch(detector, batch)

    monkeypatch.setattr(Detector, "detect_batch", record_and_detect)
    return positions
