"""Pretrained weights from the Hugging Face Hub."""

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor

from streetrisk.errors import UnavailableError

_WEIGHTS_FILE = "model.safetensors"


def load_pretrained_weights(repository: str, revision: str = "main") -> dict[str, Tensor]:
    """Load the state dict of `repository`. Once it is in the local cache, no request is sent."""
    cached_path = try_to_load_from_cache(repository, _WEIGHTS_FILE, revision=revision)
    if isinstance(cached_path, str):
        return load_file(cached_path)
    try:
        path = hf_hub_download(repository, _WEIGHTS_FILE, revision=revision)
    except Exception as error:  # The client raises its own errors, its HTTP library's and the OS's.
        raise UnavailableError(
            f"The download of {repository} from huggingface.co failed ({type(error).__name__}). Connect once, or run "
            f"`hf download {repository} {_WEIGHTS_FILE} --revision {revision}` on another machine, copy its Hugging "
            "Face cache to this one and set HF_HOME.",
            code="model_download_failed",
        ) from error
    return load_file(path)
