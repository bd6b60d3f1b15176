"""FastAPI dependencies and parameter types that several routes use."""

from typing import Annotated

from fastapi import Depends, Path, Request

from streetrisk.api.route_inputs import describe_route_inputs
from streetrisk.api.security.credentials import get_link_prefix
from streetrisk.errors import InvalidInputError
from streetrisk.service.context import Context
from streetrisk.service.layers.definitions import LAYERS


async def _get_context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _get_base_url(request: Request) -> str:
    """Return the URL that links start with, without a trailing slash."""
    root_url = request.app.state.context.settings.public_url or request.base_url
    return str(root_url).rstrip("/") + get_link_prefix(request.scope)


AppContext = Annotated[Context, Depends(_get_context)]
BaseUrl = Annotated[str, Depends(_get_base_url)]
# The names are documented but not validated here, because an unknown layer is a 404.
LayerInPath = Annotated[str, Path(json_schema_extra={"enum": list(LAYERS)})]


async def reject_unknown_parameters(request: Request) -> None:
    """Raise for a query parameter that the route does not declare. FastAPI would silently ignore it."""
    valid_names = describe_route_inputs(request.scope["route"]).query_parameters
    if unknown_names := request.query_params.keys() - valid_names:
        name = min(unknown_names)[:80]
        raise InvalidInputError(
            f"Unknown query parameter {name!r}. Valid parameters: {', '.join(sorted(valid_names)) or 'none'}.",
            code="unknown_parameter",
            parameters=[name],
        )
