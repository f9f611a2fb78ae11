"""Tells a layer that holds dates from one that the model needs for everything."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from probing.runs.result import Record

HOLDS_DATES = "holds dates"
BREAKS_EVERYTHING = "breaks everything"
HURTS_DATES = "hurts dates"
NO_CLEAR_EFFECT = "no clear effect"
NOT_JUDGED = "not judged"

FEWEST_RIGHT = 5
GUESSING_P_VALUE = 0.01
MOST = 0.5
NEARLY_AS_MANY = 0.8
_DIGITS = {"date": slice(None), "year": slice(4), "md": slice(5, None)}


def knows_enough(intact: Sequence[Record], metric: str) -> bool:
    """Whether the model is right a few times, and more than by always giving the best guess."""
    right = sum(record[metric] for record in intact)
    commonest = max(Counter(record["true_date"][_DIGITS[metric]] for record in intact).values())
    chance = stats.binom.sf(right - 1, len(intact), commonest / len(intact))
    return bool(right >= FEWEST_RIGHT and chance < GUESSING_P_VALUE)


def verdicts(table: pd.DataFrame) -> list[str]:
    """For rows of `dates_lost` (0 unless it is clear) and the other evidence, NaN if missing."""
    dates, control = table["dates_lost"], table["control_lost"]
    specific = (dates >= MOST) & (control < dates / 2) & (1 - np.exp(table["control_low"]) < dates)
    # The layers that pass a stored date on are needed for it too. They give way to a layer that
    # takes as many dates with it and clearly spares the control more.
    outdone = np.array(
        [
            (specific & (dates >= NEARLY_AS_MANY * lost) & (table["control_low"] > high)).any()
            for lost, high in zip(dates, table["control_high"], strict=True)
        ]
    )
    named = specific & ~outdone
    # So does a layer without which no date is written, right or wrong, to one that makes it wrong.
    is_silent = table["is_date_kept"] < MOST
    if (named & ~is_silent).any():
        named &= ~is_silent
    conditions = [dates <= 0, control >= MOST, named]
    choices = [NO_CLEAR_EFFECT, BREAKS_EVERYTHING, HOLDS_DATES]
    return list(map(str, np.select(conditions, choices, HURTS_DATES)))
