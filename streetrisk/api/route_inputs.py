"""The inputs that a route declares, read from the OpenAPI description of its function."""

from dataclasses import dataclass

from cachetools import cached
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute


@dataclass(frozen=True)
class RouteInputs:
    query_parameters: frozenset[str]
    """Their names, without those declared with `include_in_schema=False`."""
    has_json_body: bool
    """Whether FastAPI parses the body as JSON. False if the route's function reads the request itself."""


@cached({}, key=lambda route: route.unique_id)
def describe_route_inputs(route: APIRoute) -> RouteInputs:
    # A bare copy: it is described even if the route is hidden, and has no response model or `openapi_extra`.
    bare_route = APIRoute(
        route.path, route.endpoint, dependencies=route.dependencies, response_model=None, methods=["POST"]
    )
    (path_item,) = get_openapi(title="route", version="1", routes=[bare_route])["paths"].values()
    operation = path_item["post"]
    parameters = operation.get("parameters", [])
    return RouteInputs(
        query_parameters=frozenset(parameter["name"] for parameter in parameters if parameter["in"] == "query"),
        has_json_body="application/json" in operation.get("requestBody", {}).get("content", {}),
    )
