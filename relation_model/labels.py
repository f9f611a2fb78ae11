"""The five labels, and the 13 relations of Allen's interval algebra that they merge."""

import unicodedata

# In time order, so reversing the tuple swaps A and B.
LABELS = ("A<B", "A<=B", "A=B", "A>=B", "A>B")

# Table 1 of the paper. Each key reads "A ... B".
ALLEN_TO_LABEL = {
    "before": "A<B",
    "meets": "A<B",
    "overlaps": "A<=B",
    "starts": "A<=B",
    "finished by": "A<=B",
    "equals": "A=B",
    "during": "A=B",
    "contains": "A=B",
    "overlapped by": "A>=B",
    "finishes": "A>=B",
    "started by": "A>=B",
    "after": "A>B",
    "met by": "A>B",
}

_SIGNS = str.maketrans({"≤": "<=", "≦": "<=", "⩽": "<=", "≥": ">=", "≧": ">=", "⩾": ">="})


def read_label(spelling: str) -> str:
    """Return the label for a spelling such as `A ≤ B` or `Ａ＜Ｂ`; raise ValueError if none."""
    label = "".join(unicodedata.normalize("NFKC", spelling).translate(_SIGNS).upper().split())
    if label not in LABELS:
        raise ValueError(f"{spelling!r} is not a label. Use one of {', '.join(LABELS)}.")
    return label
