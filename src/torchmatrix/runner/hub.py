"""Hugging Face models, downloaded once on the host and shared by every build."""

from pathlib import Path

from torchmatrix.model.errors import InputError, UnreachableError
from torchmatrix.system.paths import cache
from torchmatrix.system.secrets import start_of

_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def download_model(name: str, *, refresh: bool) -> Path:
    from huggingface_hub import snapshot_download

    folder = cache("models", name.replace("/", "--"))
    marker = folder / ".complete"
    if marker.exists() and not refresh:
        return folder
    # A repository may hold the same weights in several formats.
    for weights in _WEIGHTS:
        try:
            snapshot_download(name, local_dir=folder, allow_patterns=["*.json", weights])
        except Exception as error:
            # The hub's HTTP client changes between its versions, and so do the errors.
            cause = f"{type(error).__name__}: {start_of(str(error), 200)}".splitlines()[0]
            if type(error).__name__ in ("RepositoryNotFoundError", "GatedRepoError"):
                raise InputError(
                    f"no model {name} on Hugging Face", "check its name, or set HF_TOKEN for access"
                ) from None
            raise UnreachableError(
                f"cannot download {name} ({cause})",
                "check its name, or set HF_ENDPOINT to a mirror",
            ) from None
        if any(folder.glob(weights)):
            marker.touch()
            return folder
    raise InputError(f"{name} has no PyTorch weights", "choose another model")
