from contextlib import ExitStack

import pytest

from tests.support.mock_providers import MockCatalogue, serve_catalogue


@pytest.fixture
def start_catalogue(embedded_settings):
    """A function that starts a `MockCatalogue`, and returns it with settings that select it."""
    with ExitStack() as stack:

        def start_server(*arguments, **options):
            catalogue = stack.enter_context(serve_catalogue(MockCatalogue(*arguments, **options)))
            return catalogue, catalogue.build_settings(embedded_settings)

        yield start_server
