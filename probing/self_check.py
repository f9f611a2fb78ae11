"""A short comparison with the plain model, made at load, before any result depends on it."""

import logging

import torch
from torch import Tensor

from jpdates.errors import UserError
from probing.backends.base import Backend
from probing.edits import INTACT, Edit, Point, Variant
from probing.engine.base import Engine, Prompt, Scored, Tokens
from probing.engine.budget import Budget
from probing.engine.logits import score_targets
from probing.engine.packed_pass import CannotShareError
from probing.engine.shared import SharedEngine

TEXT = "The old bridge over the river was built of stone, and it still stands."
N_TOKENS, N_SCORED, N_GENERATED = 12, 6, 3
FLOAT32_TOLERANCE = 1e-4  # As a share of the largest logit.
ORDINARY_ATTENTION = {"full_attention", "sliding_attention"}

logger = logging.getLogger(__name__)


def why_work_cannot_be_shared(
    plain: Backend, backend: Backend, budget: Budget, tokens: Tokens
) -> str | None:
    """None if the shared engine agrees with `plain`. Refuses a model on which no engine does."""
    tokens = (list(tokens) * N_TOKENS)[:N_TOKENS]
    reference = Engine(plain, budget)
    name = type(plain.module).__name__
    zero = torch.zeros(plain.architecture.width)
    layer = plain.architecture.n_layers // 2
    attention, mlp = Edit(Point(layer, "attn"), zero), Edit(Point(layer, "mlp"), zero)
    around = [Point(layer, "resid"), Point(layer + 1, "resid")]
    before, after = reference.record(tokens, around, (attention, mlp))
    if not torch.equal(before.cpu(), after.cpu()):
        raise UserError(
            f"{name} cannot be probed: with its attention and MLP zeroed, a block still changes "
            "the residual stream, so those modules' outputs are not what the block adds to it."
        )

    variants = [INTACT, (attention,), (mlp,)]
    try:
        if unusual := set(plain.architecture.layer_types) - ORDINARY_ATTENTION:
            raise CannotShareError(f"it has {', '.join(sorted(unusual))} layers")
        reason = _difference(SharedEngine(backend, budget), reference, tokens, variants)
    except CannotShareError as error:
        reason = str(error)
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError, KeyError) as error:
        reason = f"it fails on packed tokens ({type(error).__name__}: {error})"
    if reason is None:
        return None
    if problem := _difference(Engine(backend, budget), reference, tokens, variants):
        raise UserError(f"{name} failed the self-check: {problem}. Try the other backend.")
    logger.warning("%s will be probed slowly, one run at a time, because %s.", name, reason)
    return reason


def _difference(
    engine: Engine, reference: Engine, tokens: Tokens, variants: list[Variant]
) -> str | None:
    (scores,) = engine.score([Scored(tokens, range(N_TOKENS - N_SCORED, N_TOKENS))], variants)
    (answers,) = engine.generate([Prompt(tokens, N_GENERATED, lambda _: False)], variants)
    for variant, log_prob, answer in zip(variants, scores.log_prob, answers, strict=True):
        logits = reference.logits([*tokens, *answer[:-1]], N_SCORED + N_GENERATED, variant)
        tolerance = _tolerance(logits)
        expected = score_targets([logits], [*tokens[-N_SCORED:], *answer]).log_prob
        error = (log_prob - expected[:N_SCORED]).abs().mean()
        if not error <= tolerance:
            return f"its log-probabilities differ from the plain model's by {error:.2g}"
        best = logits[N_SCORED:].float().log_softmax(-1).amax(-1).cpu()
        if not (best - expected[N_SCORED:]).mean() <= tolerance:
            return "its greedy tokens differ from the plain model's"
    return None


def _tolerance(logits: Tensor) -> float:
    return max(FLOAT32_TOLERANCE, 2 * torch.finfo(logits.dtype).eps) * float(logits.abs().max())
