from streetrisk.settings import Settings
from tests.support import synthetic_city
from tests.support.images import make_gps_tags, make_image_bytes
from tests.support.provider_searches import ORIGIN_LAT, ORIGIN_LON, download_nearest, search_origin


def test_directory_provides_only_panoramas_with_a_position(tmp_path):
    tagged_lon, tagged_lat = synthetic_city.to_lon_lat((0, 20))
    listed_content = make_image_bytes((1024, 512), "PNG")
    (tmp_path / "tagged.jpg").write_bytes(make_image_bytes((1024, 512), gps=make_gps_tags(tagged_lat, tagged_lon)))
    (tmp_path / "listed.png").write_bytes(listed_content)
    (tmp_path / "perspective.jpg").write_bytes(make_image_bytes(gps=make_gps_tags(ORIGIN_LAT, ORIGIN_LON)))
    (tmp_path / "corrupt.jpg").write_bytes(b"nothing")
    (tmp_path / "locations.csv").write_text(f"file,lat,lon\nlisted,{ORIGIN_LAT},{ORIGIN_LON}\n")
    settings = Settings(
        imagery_provider="Folder",
        imagery_folder=tmp_path,
        imagery_locations=tmp_path / "locations.csv",
        imagery_credit="The city",
    )
    records = search_origin(settings)
    assert [(record.id, record.credit) for record in records] == [
        ("listed.png", "The city"),
        ("tagged.jpg", "The city"),
    ]
    assert len(search_origin(settings, radius_m=10)) == 1
    assert download_nearest(settings) == listed_content
