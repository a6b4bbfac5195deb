"""`prepare`: how dtype, channels-last, torch.compile and Intel's optimiser reach a model."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

import torch

from ..protocol import skipped

EXTENSION = "intel_extension_for_pytorch"


class Preparer:
    def __init__(self, options: dict[str, Any], extension: bool) -> None:
        dtype = options.get("dtype")
        self._quantise = dtype == "int8"
        if self._quantise and options.get("device") == "cuda":
            raise skipped("dynamic quantisation runs on the CPU only")
        self._dtype = getattr(torch, dtype) if dtype and not self._quantise else None
        self._channels_last = bool(options.get("channels_last"))
        self._compile = options.get("mode") == "compile"
        self._extension = extension and dtype not in ("float64", "int8")
        self._needs: list[str] = []  # These options do nothing unless a model is prepared.
        if dtype not in (None, "float32"):
            self._needs.append(f"dtype={dtype}")
        if self._channels_last:
            self._needs.append("channels_last")
        if self._compile:
            self._needs.append("mode=compile")
        self.models: list[Any] = []
        self.optimised: bool | None = False if extension else None

    def __call__(self, model: Any, optimizer: Any = None) -> Any:
        """Apply the options and return the model, or the model and the optimizer if given both."""
        if self._dtype:
            model = model.to(self._dtype)
        if self._quantise:
            model = _quantised(model, optimizer)
        if self._channels_last:
            for tensor in (*model.parameters(), *model.buffers()):
                tensor.data = self._converted(tensor.data)
        if self._extension and (optimizer or not model.training):
            # The extension takes a model in training only together with its optimizer.
            result = importlib.import_module(EXTENSION).optimize(model, optimizer=optimizer)
            model, optimizer = result if optimizer else (result, None)
            self.optimised = True
        if self._dtype or self._channels_last:
            self._convert_inputs(model)
        self.models.append(model)
        if self._compile:
            if not hasattr(torch, "compile"):
                raise skipped("torch.compile needs torch 2.0")
            model = torch.compile(model)
        return (model, optimizer) if optimizer else model

    def require_use(self) -> None:
        if self._needs and not self.models:
            raise skipped(f"{self._needs[0]} needs a setup that calls model = prepare(model)")

    def _convert_inputs(self, model: Any) -> None:
        def hook(_model: Any, args: Any, kwargs: Any = None) -> Any:
            args = tuple(map(self._converted, args))
            if kwargs is None:
                return args
            return args, {key: self._converted(value) for key, value in kwargs.items()}

        takes_kwargs = (
            "with_kwargs" in inspect.signature(model.register_forward_pre_hook).parameters
        )
        model.register_forward_pre_hook(hook, **({"with_kwargs": True} if takes_kwargs else {}))

    def _converted(self, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        if self._dtype and value.is_floating_point():
            value = value.to(self._dtype)
        if self._channels_last and value.dim() == 4:
            value = value.contiguous(memory_format=torch.channels_last)
        return value


def _quantised(model: Any, optimizer: Any) -> Any:
    if optimizer:
        raise skipped("int8 is for inference, and this workload trains")
    if not hasattr(getattr(torch, "ao", None), "quantization"):
        raise skipped("this build has no dynamic quantisation")
    modes = {name: layer.training for name, layer in model.named_modules()}
    # Only a module's children are replaced, and the model may be a single layer.
    [model] = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(model), inplace=True)
    # Quantising has called eval(), so the modes are put back.
    for name, layer in model.named_modules():
        layer.training = modes.get(name, False)
    if not any(".quantized." in type(layer).__module__ for layer in model.modules()):
        raise skipped("int8 needs a model with Linear or recurrent layers")
    return model
