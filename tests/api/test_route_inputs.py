from typing import Annotated

from fastapi import Depends, Query, Request, UploadFile
from fastapi.routing import APIRoute
from pydantic import BaseModel

from streetrisk.api.route_inputs import RouteInputs, describe_route_inputs


class Options(BaseModel):
    years: str | None = None
    wait: float = 0


def test_query_parameters_include_aliases_and_dependencies_of_a_hidden_route():
    def get_page(limit: int = 10):
        pass

    def list_items(area: str, sort_order: Annotated[str, Query(alias="order")]):
        pass

    route = APIRoute("/{area}", list_items, dependencies=[Depends(get_page)], include_in_schema=False)
    assert describe_route_inputs(route) == RouteInputs(frozenset({"order", "limit"}), has_json_body=False)


def test_query_model_is_flattened_and_a_form_is_not_json():
    def upload_file(file: UploadFile, options: Annotated[Options, Query()]):
        pass

    route = APIRoute("/", upload_file, methods=["POST"])
    assert describe_route_inputs(route) == RouteInputs(frozenset({"years", "wait"}), has_json_body=False)


def test_only_a_body_that_fastapi_parses_counts_as_json():
    def parse_body(options: Options):
        pass

    def stream_body(request: Request):
        pass

    documented_body = {"requestBody": {"content": {"application/json": {}}}}
    streaming_route = APIRoute("/", stream_body, methods=["POST"], openapi_extra=documented_body)
    assert describe_route_inputs(APIRoute("/", parse_body, methods=["POST"])).has_json_body
    assert not describe_route_inputs(streaming_route).has_json_body
