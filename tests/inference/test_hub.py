import httpx
import pytest

from streetrisk.errors import UnavailableError
from streetrisk.inference import hub


def test_interrupted_download_error_gives_the_offline_command(monkeypatch):
    def raise_connection_error(*_, **__):
        raise httpx.RemoteProtocolError("peer closed the connection")

    monkeypatch.setattr(hub, "hf_hub_download", raise_connection_error)
    with pytest.raises(UnavailableError, match=r"hf download some/model model\.safetensors --revision abc"):
        hub.load_pretrained_weights("some/model", "abc")
