"""Creation of the configured provider."""

from collections.abc import Callable
from contextlib import closing

from streetrisk.errors import ConflictError
from streetrisk.providers.base import Provider
from streetrisk.providers.directory import DirectoryProvider
from streetrisk.providers.mapillary import MapillaryProvider
from streetrisk.providers.panoramax import PanoramaxProvider
from streetrisk.settings import ProviderName, Settings

_PROVIDER_FACTORIES: dict[ProviderName, Callable[[Settings], Provider]] = {
    "panoramax": PanoramaxProvider,
    "mapillary": MapillaryProvider,
    "folder": DirectoryProvider,
}
_INTERACTIVE_MAX_ATTEMPTS = 4
_INTERACTIVE_MAX_RETRY_AFTER_S = 15


def require_provider_name(settings: Settings) -> ProviderName:
    if settings.imagery_provider is None:
        raise ConflictError(
            "No imagery provider is configured, so images can't be found by position. Upload an image, or set "
            f"STREETRISK_IMAGERY_PROVIDER to one of {', '.join(_PROVIDER_FACTORIES)}.",
            code="no_imagery_provider",
        )
    return settings.imagery_provider


def open_provider(settings: Settings, *, interactive: bool = False) -> closing[Provider]:
    """Create the configured provider without sending a request.

    If `interactive`, cap the attempts and `Retry-After`, because other jobs are queued behind the caller.
    """
    create_provider = _PROVIDER_FACTORIES[require_provider_name(settings)]
    if interactive:
        retry_limits = {
            "imagery_attempts": min(settings.imagery_attempts, _INTERACTIVE_MAX_ATTEMPTS),
            "imagery_longest_wait_s": min(settings.imagery_longest_wait_s, _INTERACTIVE_MAX_RETRY_AFTER_S),
        }
        settings = settings.model_copy(update=retry_limits)
    return closing(create_provider(settings))
