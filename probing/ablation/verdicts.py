"""Tells a layer that holds dates from one that the model needs for everything."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from probing.runs.result import Record

HOLDS_DATES = "holds dates"
BREAKS_EVERYTHING = "breaks everything"
STOPS_WRITING_DATES = "stops writing dates"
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
    """For rows of `dates_lost` (0 unless it is clear), `is_date_lost` and the control's change.

    What was not measured is NaN.
    """
    dates, control = table["dates_lost"], table["control_lost"]
    specific = (dates >= MOST) & (control < dates / 2) & (1 - np.exp(table["control_low"]) < dates)
    # An answer with no date in it does not show whether the model still knows the date.
    silent = table["is_date_lost"] >= MOST
    specific &= ~silent
    broken = (dates >= MOST) & (control >= MOST) & (table["control_high"] < 0)
    # The layers that pass a stored date on are needed for it too. They give way to a layer that
    # takes as many dates with it and clearly spares the control more.
    outdone = np.array(
        [
            (specific & (dates >= NEARLY_AS_MANY * lost) & (table["control_low"] > high)).any()
            for lost, high in zip(dates, table["control_high"], strict=True)
        ]
    )
    conditions = [dates <= 0, broken, silent, specific & ~outdone]
    choices = [NO_CLEAR_EFFECT, BREAKS_EVERYTHING, STOPS_WRITING_DATES, HOLDS_DATES]
    return list(map(str, np.select(conditions, choices, HURTS_DATES)))
