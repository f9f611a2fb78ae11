"""Thinking traces, which are never part of an answer."""

import re

_NAMES = "think|thinking|thought|reasoning|seed:think"
_OPENING = re.compile(
    rf"<(?:{_NAMES})>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
    r"|<\|channel>thought"
)
_CLOSING = re.compile(
    rf"</(?:{_NAMES})>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final"
    r"|<channel\|>|assistantfinal"
)
# What is left of the Harmony format's opening once its special tokens are dropped.
_BARE_OPENING = re.compile(r"analysis(?![a-z ,.:])")


def final_text(response: str) -> str | None:
    """What follows the last trace; None if a trace is still open."""
    after_trace = _CLOSING.split(response)[-1]
    if _OPENING.search(after_trace) or _BARE_OPENING.match(after_trace):
        return None
    return after_trace


def opened_trace(prompt: str) -> str:
    """The opening tag with which a chat template ended the prompt, or ""."""
    ending = prompt.rstrip()[-40:]
    return next((tag[0] for tag in _OPENING.finditer(ending) if tag.end() == len(ending)), "")


def restore_trace(prompt: str, response: str) -> str:
    """The response with the template's opening tag in front, so that a cut-off trace shows."""
    tag = opened_trace(prompt)
    return response if response.startswith(tag) else tag + response
