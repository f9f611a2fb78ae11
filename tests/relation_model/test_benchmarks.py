import runpy
from pathlib import Path

from relation_model import LABELS
from tests.relation_model.conftest import toy_pairs

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "relation_accuracy.py"


def test_the_connective_guess_keeps_its_columns_when_training_lacks_a_label():
    pairs = [pair for pair in toy_pairs() if pair.label != "A<=B"]
    shares = runpy.run_path(str(SCRIPT))["connective_guesses"](pairs, pairs)
    assert [LABELS[index] for index in shares.argmax(1)] == [pair.label for pair in pairs]
    assert not shares[:, LABELS.index("A<=B")].any()
