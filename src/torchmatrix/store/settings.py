"""The settings that `tune` has confirmed."""

from dataclasses import asdict
from pathlib import Path

from torchmatrix.model.variation import Variation
from torchmatrix.store.atomic_files import load_from, save_json

_NAME = "settings.json"


def save_variation(folder: Path, variation: Variation) -> None:
    save_json(folder / _NAME, asdict(variation), indent=1)


def load_variation(folder: Path) -> Variation:
    return load_from(folder, _NAME, Variation, "in which `tune` confirmed a gain")
