"""A Hugging Face model's forward pass, from the files that the host put in model/."""

from __future__ import annotations

from typing import Any

import torch

from ..protocol import misuse
from .seeded import Seeded
from .steps import Parts, Prepare


def _inputs(model: Any, batch: int, length: int) -> dict[str, Any]:
    config, kind = model.config, model.main_input_name
    if kind == "input_ids":
        ids = 100 + torch.arange(batch * length).view(batch, length) * 37
        return {kind: ids % config.vocab_size}
    if kind == "pixel_values":
        size = getattr(config, "image_size", 224)
        height, width = (size, size) if isinstance(size, int) else size
        return {kind: Seeded().uniform(batch, getattr(config, "num_channels", 3), height, width)}
    if kind == "input_features" and hasattr(config, "num_mel_bins"):
        return {kind: Seeded().uniform(batch, config.num_mel_bins, 2 * config.max_source_positions)}
    if kind == "input_values":
        return {kind: Seeded().uniform(batch, 16_000)}
    raise misuse(f"cannot make up a {kind} for this model; write a file with setup(device)")


def setup(device: str, batch: int, prepare: Prepare, length: int = 128) -> Parts:
    import transformers

    if not transformers.is_torch_available():
        versions = f"transformers {transformers.__version__} refuses torch {torch.__version__}"
        raise misuse(f'{versions}; name an older one under "requirements"')
    model = transformers.AutoModel.from_pretrained("model", local_files_only=True).float()
    inputs = _inputs(model, batch, length)
    if model.config.is_encoder_decoder and model.main_input_name != "pixel_values":
        inputs["decoder_input_ids"] = torch.ones(batch, 8, dtype=torch.long)
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
    model = prepare(model.to(device).eval())
    return {"step": lambda: model(**inputs)[0], "samples": batch}
