import json
from itertools import combinations

from relation_model import LABELS, corpus_path, read_pairs
from relation_model.pairs import SPLITS


def patterns(split):
    return {json.loads(line)["pattern"] for line in corpus_path(split).read_bytes().splitlines()}


def test_the_splits_hold_4000_distinct_pairs_and_share_no_text():
    splits = [read_pairs(split) for split in SPLITS]
    places = [(pair.text, pair.a, pair.b) for pairs in splits for pair in pairs]
    assert len(set(places)) == len(places) >= 4000
    assert all({pair.label for pair in pairs} == set(LABELS) for pairs in splits)
    for first, second in combinations(splits, 2):
        assert not {pair.text for pair in first} & {pair.text for pair in second}


def test_the_unseen_patterns_are_in_no_other_split():
    assert not patterns("unseen") & (patterns("train") | patterns("dev") | patterns("test"))


def test_each_unseen_pattern_is_one_group():
    lines = corpus_path("unseen").read_bytes().splitlines()
    groups = [pair.group for pair in read_pairs("unseen")]
    assert groups == [json.loads(line)["pattern"] for line in lines] and len(set(groups)) == 15
