"""Configuration, from `STREETRISK_*` environment variables."""

from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_data_path
from pydantic import BeforeValidator, Field, HttpUrl, RedisDsn, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from streetrisk.errors import InvalidInputError

ProviderName = Literal["panoramax", "mapillary", "folder"]

_ENVIRONMENT_PREFIX = "STREETRISK_"


def _normalise_name(name: object) -> object:
    return name.strip().lower() if isinstance(name, str) else name


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_ENVIRONMENT_PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path = Field(default_factory=lambda: user_data_path("streetrisk", appauthor=False))
    database_url: str | None = Field(default=None, repr=False)
    files_url: str | None = Field(default=None, repr=False)
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    public_url: HttpUrl | None = None
    redis_url: RedisDsn | None = Field(default=None, repr=False)
    tile_cache_mb: int = Field(default=128, ge=0)
    basemap_url: str | None = Field(default=None, pattern=r"^https?://.*\{z\}")
    basemap_credit: str = ""
    trusted_origins: str = ""
    """Comma-separated web origins whose pages may also read crashes, panoramas and jobs."""
    public_layers: bool = False
    """Whether callers with no key may read cells, sites, corridors and point estimates."""
    requests_per_minute: int | None = Field(default=None, ge=0)
    """The limit for each key, or each address with no key. 0 disables it. The default applies only with keys."""
    max_upload_mb: int = Field(default=512, ge=1)
    max_queued_jobs: int = Field(default=10_000, ge=1)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    imagery_provider: Annotated[ProviderName | None, BeforeValidator(_normalise_name)] = None
    """Unset by default, so that no position leaves the machine until the operator has selected a provider."""
    imagery_url: HttpUrl | None = Field(default=None, repr=False)
    imagery_token: SecretStr | None = None
    imagery_requests_per_s: float = Field(default=5, gt=0)
    imagery_attempts: int = Field(default=7, ge=1, le=20)
    imagery_retry_wait_s: float = Field(default=1, ge=0)
    """The first retry delay. It doubles with each attempt, so that the defaults outlast a per-minute rate limit."""
    imagery_longest_wait_s: float = Field(default=900, ge=0)
    """The maximum `Retry-After` that is accepted from a provider."""
    imagery_trusted_origins: str = ""
    """Comma-separated origins that images may be downloaded from although they are private or not HTTPS."""
    imagery_folder: Path | None = None
    imagery_locations: Path | None = None
    imagery_credit: str | None = None
    imagery_licence: str | None = None

    @property
    def path_prefix(self) -> str:
        """The prefix that a reverse proxy strips from each path."""
        return (self.public_url.path or "").rstrip("/") if self.public_url else ""


def read_settings() -> Settings:
    """Read the settings from the environment, or raise an `InvalidInputError` that names each invalid variable."""
    try:
        return Settings()
    except ValidationError as error:
        messages = (
            f"{_ENVIRONMENT_PREFIX}{str(detail['loc'][0]).upper()}: {detail['msg']}" for detail in error.errors()
        )
        # Not chained, because Pydantic's error holds the value, which may be a secret.
        raise InvalidInputError("; ".join(messages), code="invalid_setting") from None
