"""Score a GeoPandas or OSMnx street network on a running streetrisk service. Requires httpx and pyarrow.

edges = osmnx.graph_to_gdfs(graph, nodes=False)
scored = score_streets(edges)
networkx.set_edge_attributes(graph, scored["expected_per_year"].to_dict(), "expected_per_year")
"""

import io

import geopandas as gpd
import httpx
import pandas as pd


def score_streets(streets: gpd.GeoDataFrame, url: str = "http://localhost:8000", key: str = "") -> gpd.GeoDataFrame:
    """Return `streets` with the estimate's columns added. On a shared service, `key` must be a write key."""
    # OSMnx mixes lists and single values in one column, which Parquet can store only as text.
    text_columns = pd.DataFrame(streets.select_dtypes(exclude="geometry")).astype("string")
    upload = io.BytesIO()
    gpd.GeoDataFrame(text_columns, geometry=streets.geometry.rename("geometry")).to_parquet(upload, index=False)
    with httpx.Client(base_url=url, headers={"X-API-Key": key}, timeout=120) as client:
        response = client.post("/v1/networks/score?format=parquet&wait=60", files={"file": upload.getvalue()})
        while response.status_code == 202:
            response = client.get(f"{response.headers['Location']}/result?wait=60")
    if response.is_error:
        raise RuntimeError(response.json()["detail"])
    scored = pd.read_parquet(io.BytesIO(response.content)).set_axis(streets.index)
    # The service prefixes an input column that has the name of an added column.
    renamed = streets.rename(columns={name: f"input_{name}" for name in text_columns if f"input_{name}" in scored})
    return renamed.assign(**scored.drop(columns=[*renamed, "geometry"], errors="ignore"))
