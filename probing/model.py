"""Loads a model into a backend."""

import copy
import hashlib
import os
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from jpdates.errors import UserError, require_extra
from jpdates.versions import package_versions
from probing.backends.architecture import Architecture
from probing.backends.base import Backend
from probing.choices import BACKENDS, DTYPES, check_choice
from probing.engine.base import Engine
from probing.engine.budget import Budget, default_gigabytes
from probing.engine.shared import SharedEngine
from probing.self_check import TEXT, why_work_cannot_be_shared

FINGERPRINT_SAMPLES = 257  # Values read from each weight.


@dataclass(frozen=True, repr=False)
class ProbedModel:
    """A model that is ready for `ablate`, `patch` and `lens`."""

    name: str
    tokenizer: Any
    hf_model: Any
    """The plain Transformers model. The backend's holds the same weights, not a copy."""
    backend: Backend
    backend_name: str
    slow_because: str | None
    """Why runs cannot share work on this model, or None."""

    def __repr__(self) -> str:
        return f"<{self.name}: {self.n_layers} layers, {self.dtype}, on {self.backend_name}>"

    @property
    def library_model(self) -> Any:
        """The `nnsight.TransformersModel` or the `TransformerBridge`, for your own work."""
        return self.backend.library_model

    @property
    def n_layers(self) -> int:
        return self.backend.architecture.n_layers

    @property
    def dtype(self) -> str:
        return str(self.hf_model.dtype).removeprefix("torch.")

    @property
    def is_half_precision(self) -> bool:
        return bool(self.hf_model.dtype.itemsize < 4)

    def engine(self, memory_gb: float | None = None) -> Engine:
        """A new engine. Its cache is freed with it."""
        budget = _budget(self.hf_model, self.backend.architecture, memory_gb)
        return (Engine if self.slow_because else SharedEngine)(self.backend, budget)

    def plain_engine(self, memory_gb: float | None = None) -> Engine:
        """An engine on the plain Transformers model, whose arithmetic is lm-eval's."""
        architecture = self.backend.architecture
        budget = _budget(self.hf_model, architecture, memory_gb)
        return Engine(Backend(self.hf_model, architecture), budget)

    def settings(self) -> dict[str, Any]:
        """What a result records about the model."""
        return {
            "model": self.name,
            "weights_fingerprint": self._fingerprint(),
            "n_layers": self.n_layers,
            "dtype": self.dtype,
            "device": self.hf_model.device.type,
            "backend": self.backend_name,
            "versions": package_versions("torch", "transformers", self.backend_name),
        }

    def _fingerprint(self) -> str:
        """Tells checkpoints of one name apart, from a sample of every weight."""
        digest = hashlib.sha256()
        for weight in self.hf_model.parameters():
            if not weight.is_meta:
                values = weight.detach().flatten()
                sample = values[:: max(1, len(values) // FINGERPRINT_SAMPLES) | 1]
                digest.update(sample.float().cpu().numpy().tobytes())
        return digest.hexdigest()[:16]


def load(
    model: str | Path | Any,
    backend: str = BACKENDS[0],
    dtype: str | torch.dtype | None = None,
    *,
    tokenizer: Any = None,
    device: str | None = None,
    device_map: str | dict[str, Any] | None = None,
    revision: str | None = None,
) -> ProbedModel:
    """Loads a Hub name or a folder, or wraps a loaded Transformers model and leaves it usable.

    `dtype` defaults to float32 on a CPU and to the checkpoint's on a GPU. `device` defaults to
    CUDA where there is one; `device_map="auto"` spreads a large model. A loaded model keeps its
    own dtype and place.
    """
    check_choice("backend", backend, BACKENDS)
    require_extra("probing", backend.replace("-", "_"))
    dtype = None if dtype is None else str(dtype).removeprefix("torch.")
    if dtype is not None:
        check_choice("dtype", dtype, DTYPES)
    if isinstance(model, str | Path):
        name = str(model)
        plain, tokenizer = _from_pretrained(name, tokenizer, dtype, device, device_map, revision)
    else:
        name = model.name_or_path or type(model).__name__
        if tokenizer is None:
            raise UserError("A loaded model needs its tokenizer: load(model, tokenizer=...).")
        if device or device_map or revision or dtype not in (None, "auto", str(model.dtype)[6:]):
            raise UserError(
                f"The loaded model is {model.dtype} on {model.device}, and probing.load will not "
                "change it. Convert it first with model.to(...), or load it by name."
            )
        plain = _sharing_weights(model)

    architecture = Architecture.of(plain)
    # Both libraries change the modules and the tokenizer that they are given.
    adapter = _adapter(backend)(_sharing_weights(plain), architecture, copy.deepcopy(tokenizer))
    slow_because = why_work_cannot_be_shared(
        Backend(plain, architecture),
        adapter,
        _budget(plain, architecture, None),
        tokenizer.encode(TEXT),
    )
    return ProbedModel(name, tokenizer, plain, adapter, backend, slow_because)


def _adapter(backend: str) -> Any:
    """Imports only the library that was asked for, as each takes seconds."""
    if backend == "nnsight":
        from probing.backends.nnsight_backend import NnsightBackend

        return NnsightBackend
    from probing.backends.transformer_lens_backend import TransformerLensBackend

    return TransformerLensBackend


def _from_pretrained(
    name: str,
    tokenizer: Any,
    dtype: str | None,
    device: str | None,
    device_map: str | dict[str, Any] | None,
    revision: str | None,
) -> tuple[Any, Any]:
    if device and device_map:
        raise UserError("Give either --device or --device-map, not both.")
    has_cuda = torch.cuda.is_available()
    if device in (None, "cuda") and has_cuda:
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    device = device or "cpu"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"Device {device!r} cannot be used ({error}). Try --device cpu.") from error
    try:
        model = AutoModelForCausalLM.from_pretrained(
            name,
            dtype=dtype or ("float32" if device == "cpu" else "auto"),
            device_map=device_map or device,
            revision=revision,
        )
        return model, tokenizer or AutoTokenizer.from_pretrained(name, revision=revision)
    except (OSError, ValueError) as error:
        raise UserError(
            f"{name}: cannot be loaded as a causal language model. Give a Hugging Face name, or a "
            f"folder written by save_pretrained. Transformers says: {str(error).splitlines()[0]}"
        ) from error


def _sharing_weights(model: Any) -> Any:
    """New modules and a new config around the same tensors, in evaluation mode."""
    hooks = (getattr(module, "_hf_hook", None) for module in model.modules())
    offloaded = (getattr(hook, "weights_map", None) for hook in hooks)
    shared = chain(model.parameters(), model.buffers(), offloaded)
    return copy.deepcopy(model, {id(item): item for item in shared}).eval()


def _budget(model: Any, architecture: Architecture, memory_gb: float | None) -> Budget:
    gigabytes = default_gigabytes(model) if memory_gb is None else memory_gb
    return Budget(gigabytes, architecture, model.dtype.itemsize)
