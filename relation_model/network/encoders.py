"""All that this package knows about the insides of Hugging Face encoders."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn
from transformers import AutoModel, AutoTokenizer
from transformers.utils import logging

from jpdates.errors import UserError


def load_encoder(name: str | Path, dtype: torch.dtype = torch.float32) -> tuple[Any, Any]:
    """An encoder and its tokenizer, from the Hugging Face Hub or a folder."""
    verbosity = logging.get_verbosity()
    # Every pretrained encoder has a pretraining head to report as unused.
    logging.set_verbosity_error()
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        encoder, report = AutoModel.from_pretrained(name, dtype=dtype, output_loading_info=True)
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise UserError(
            f"The encoder {str(name)!r} cannot be loaded. Check the name or the folder, or choose "
            f"another, such as --encoder FacebookAI/xlm-roberta-base.\nThe cause: {error}"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
    if encoder.config.is_encoder_decoder:
        raise UserError(f"{name} is an encoder-decoder. Choose an encoder, such as BERT or XLM-R.")
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise UserError(f"{name} lacks weights, such as {missing[0]}. Download or train it again.")
    # Weights converted from TensorFlow load as transposed views, which safetensors cannot save.
    for weight in encoder.parameters():
        weight.data = weight.data.contiguous()
    return encoder, tokenizer


def trim_and_freeze(encoder: Any, kept_share: float, frozen_share: float) -> None:
    """Keep the lowest `kept_share` of the layers, and freeze the lowest `frozen_share`.

    The embeddings freeze with the lowest layer. An encoder that has no plain list of layers
    (ALBERT repeats one) is kept and trained whole.
    """
    depth = encoder.config.num_hidden_layers
    lists = (module for module in encoder.modules() if isinstance(module, nn.ModuleList))
    layers = next((candidate for candidate in lists if len(candidate) == depth), None)
    if layers is None:
        return
    kept = max(1, round(depth * kept_share))
    if kept < depth:
        del layers[kept:]
        if getattr(encoder.config, "layer_types", None):
            encoder.config.layer_types = encoder.config.layer_types[:kept]
        encoder.config.num_hidden_layers = kept
    if frozen := round(depth * frozen_share):
        encoder.requires_grad_(False)
        layers[frozen:].requires_grad_(True)


def set_dropout(encoder: Any, rate: float) -> None:
    for module in encoder.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
