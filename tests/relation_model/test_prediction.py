import math
import shutil

import pytest
import torch

import relation_model
from jpdates.errors import UserError
from relation_model import queries
from relation_model.network.likelihoods import interval_log_probabilities
from relation_model.prediction import Query

TEXT = "調べてから、教えた。"


@pytest.fixture(scope="module")
def predictor(model):
    return relation_model.load(model, "cpu", "float32")


def test_plain_text_marks_and_spans_agree(predictor):
    (relation,) = predictor.predict(TEXT)
    assert (relation.events, relation.label) == (("調べてから", "教えた"), "A<B")
    assert predictor.predict("[ENT] 調べてから、[ENT] 教えた。") == [relation]
    assert predictor.predict(TEXT, (0, 5), (6, 9)) == [relation]


def test_the_reported_gaussians_alone_give_the_probabilities(predictor):
    (relation,) = predictor.predict("調べながら、教えた。")
    a, b = relation.gaussians
    values = torch.tensor([a.mean, b.mean, math.log(a.variance), math.log(b.variance)])
    expected = interval_log_probabilities(values).exp().tolist()
    assert list(relation.probabilities.values()) == pytest.approx(expected, abs=1e-5)


def test_a_batch_with_bad_texts_gives_what_each_text_gives_alone(predictor):
    texts = ["食べてから調べて、教えた。", "食べた。", "食べて、" * 20, TEXT, ""]
    outcomes = predictor.predict_many(texts)
    assert [len(outcome.relations) for outcome in outcomes] == [3, 0, 0, 1, 0]
    assert "only one event, '食べた'" in outcomes[1].error
    assert "82 tokens" in outcomes[2].error and "no event" in outcomes[4].error
    for outcome in (outcomes[0], outcomes[3]):
        for relation in outcome.relations:
            (alone,) = predictor.predict(outcome.text, relation.a, relation.b)
            assert relation.probabilities == pytest.approx(alone.probabilities, abs=1e-4)


def test_a_stopped_file_carries_on(predictor, tmp_path, monkeypatch):
    numbered = [(line, Query(TEXT, (0, 5), (6, 9))) for line in (1, 2, 4)]
    seen, predict_many = [], predictor.predict_many

    def stop_at_the_third(chunk):
        seen.append(chunk)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return predict_many(chunk)

    monkeypatch.setattr(queries, "_CHUNK", 1)
    monkeypatch.setattr(predictor, "predict_many", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        queries.predict_to_file(predictor, numbered, tmp_path / "out.jsonl")
    records = queries.predict_to_file(predictor, numbered, tmp_path / "out.jsonl")
    assert [record["line"] for record in records] == [1, 2, 4] and len(seen) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["out.jsonl"]


def test_the_picture_peaks_at_the_means_on_an_axis_without_a_unit(predictor):
    (relation,) = predictor.predict(TEXT)
    (axes,) = relation_model.draw([relation]).axes
    for line, gaussian in zip(axes.lines, relation.gaussians, strict=True):
        peak = line.get_xdata()[line.get_ydata().argmax()]
        assert peak == pytest.approx(gaussian.mean, abs=0.05 * gaussian.variance**0.5)
    assert len(axes.get_xticks()) == 0 and "no unit" in axes.get_xlabel()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("head.safetensors", "cut", "damaged"),
        ("encoder/model.safetensors", "cut", "cannot be loaded"),
        ("relation_model.json", '{"format": "jpdates-relation-model", "version": 9}', "version 9"),
    ],
)
def test_a_damaged_model_is_refused(model, tmp_path, name, content, message):
    shutil.copytree(model, tmp_path / "copy")
    (tmp_path / "copy" / name).write_text(content)
    with pytest.raises(UserError, match=message):
        relation_model.load(tmp_path / "copy")
