import re
from dataclasses import replace
from itertools import combinations
from statistics import mean

import numpy as np
import pytest

from jpdates.errors import UserError
from lm_eval_tasks import load_questions, load_report, write_report
from tests.lm_eval_tasks.planted_distributions import planted
from tests.lm_eval_tasks.reports import study
from tests.lm_eval_tasks.reports.made_up import said, save_answers, save_distributions
from tests.lm_eval_tasks.scripted import ScriptedModel, evaluate

TASK = "jp_event_dates_likelihood"
QUESTIONS = [
    replace(question, fame="obscure" if number % 3 else "famous")
    for number, question in enumerate(load_questions(TASK)[:240])
]


def rows(table, **wanted):
    return study.rows(table, **{"board": TASK, "rule": "likelihood"} | wanted)


def pairwise_by_hand(distributions, keep=lambda first, second: True):
    scores, true = distributions.log_probs["year"], distributions.true_column("year")
    return mean(
        float(scores[i, true[i]] + scores[j, true[j]] > scores[i, true[j]] + scores[j, true[i]])
        for (i, first), (j, second) in combinations(enumerate(distributions.questions), 2)
        if true[i] != true[j] and keep(first, second)
    )


@pytest.fixture(scope="module")
def planted_runs(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("likelihood"), np.random.default_rng(0)
    famous = [3 * (question.fame == "famous") for question in QUESTIONS]
    levels = {"blind": 0, "strong": 3, "famous only": famous}
    runs = {name: planted(QUESTIONS, random, level) for name, level in levels.items()}
    for name, distributions in runs.items():
        save_distributions(folder, name, distributions)
    save_answers(folder, "strong", QUESTIONS[:20], lambda question: str(question.date))
    return load_report(folder), runs


def test_likelihood_runs_are_ranked_on_a_board_of_their_own(planted_runs):
    report, runs = planted_runs
    generated, board = report.boards
    assert (generated.kind, board.title) == ("generated", "Japanese, likelihood")
    *ranked, chance = rows(report.leaderboard)
    assert [(row["run"], row["rank_worst"], row["beats_guessing"]) for row in ranked] == [
        ("strong", 1, True),
        ("famous only", 2, True),
        ("blind", 3, False),
    ]
    for row in ranked:
        assert row["pairwise_year"] == pytest.approx(pairwise_by_hand(runs[row["run"]]))
    assert (chance["pairwise_year"], chance["information_bits"]) == (0.5, 0)
    assert ranked[0]["information_bits_low"] > 1 > 0.05 > abs(ranked[2]["information_bits"])
    assert "date" not in report.tables(board)["leaderboard"]
    assert "blind is not shown to do better than guessing" in said(report, "guessing")
    assert report.comparisons.empty


def test_the_breakdowns_equal_counts_by_hand(planted_runs):
    report, runs = planted_runs
    run = runs["famous only"]
    (famous,) = rows(report.by_group, run="famous only", value="famous")
    by_hand = pairwise_by_hand(run, lambda first, second: first.fame == second.fame == "famous")
    assert famous["pairwise_year"] == pytest.approx(by_hand)
    assert "on pairwise_year for famous only (" in said(report, "groups")
    assert "blind" not in said(report, "groups")
    (near,) = rows(report.by_gap, run="famous only", gap="1")
    by_hand = pairwise_by_hand(run, lambda a, b: abs(a.date.year - b.date.year) == 1)
    assert near["pairwise_year"] == pytest.approx(by_hand)
    (cell,) = rows(
        report.year_distributions, run="famous only", event_year=2007, candidate_year=2010
    )
    chances = np.exp(run.log_probs["year"][run.true["year"] == 2007, 2010 - 1990]) / 0.8
    assert (cell["probability"], cell["questions"]) == (pytest.approx(chances.mean()), len(chances))
    answers = report.answers().query("board == @TASK and run == 'strong'")
    top1 = rows(report.leaderboard, run="strong")[0]["top1_year"]
    assert (answers["top_year"] == answers["event_year"]).mean() == top1


def test_runs_with_other_limits_are_paired_on_the_questions_that_they_share(tmp_path):
    random = np.random.default_rng(0)
    long, short = planted(QUESTIONS, random, 3), planted(QUESTIONS[:60], random, 0)
    save_distributions(tmp_path, "long", long)
    save_distributions(tmp_path, "short", short)
    (row,) = load_report(tmp_path).comparisons.to_dict("records")
    by_hand = pairwise_by_hand(long.select(range(60))) - pairwise_by_hand(short)
    assert (row["difference"], row["significant"]) == (pytest.approx(by_hand), True)


def test_a_models_two_languages_are_compared(tmp_path):
    random = np.random.default_rng(0)
    in_english = [replace(item, language="en") for item in QUESTIONS[:60] if item.question_en]
    in_japanese = [replace(item, language="ja") for item in in_english]
    japanese, english = planted(in_japanese, random, 0), planted(in_english, random, 3)
    save_distributions(tmp_path, "model", japanese)
    save_distributions(tmp_path, "model", english, f"{TASK}_en")
    save_distributions(tmp_path, "other", english, f"{TASK}_en")
    report = load_report(tmp_path)
    (row,) = report.languages.to_dict("records")
    assert (row["metric"], row["english_run"]) == ("pairwise_year", "model")
    assert row["japanese"] == pytest.approx(pairwise_by_hand(japanese))
    assert row["english"] == pytest.approx(pairwise_by_hand(english))
    (alone,) = rows(report.leaderboard, run="model")
    assert row["japanese_high"] == pytest.approx(alone["pairwise_year_high"])
    assert row["p_holm"] < 0.05

    write_report(report, tmp_path / "report")
    for task, sides in ((TASK, ["japanese", "english"]), (f"{TASK}_en", ["english", "japanese"])):
        cells = [
            "{:.1f} ({:.1f}–{:.1f})".format(
                *(100 * row[side + end] for end in ("", "_low", "_high"))
            )
            for side in sides
        ]
        table = tmp_path / f"report/tables/{task}-same_model_across_boards.md"
        assert re.findall(r"[\d.]+ \([\d.]+–[\d.]+\)", table.read_text("utf-8")) == cells


def test_events_of_one_year_are_ranked_by_their_months(tmp_path):
    random = np.random.default_rng(0)
    questions = [replace(item, date=item.date.replace(2020)) for item in QUESTIONS[:80]]
    for name, level in (("blind", 0), ("strong", 3)):
        save_distributions(tmp_path, name, planted(questions, random, level))
        save_distributions(tmp_path, name, planted(questions[:1], random, level))
    report = load_report(tmp_path)
    (test,) = report.paired_tests.query("significant").to_dict("records")
    assert (test["better"], test["metric"]) == ("strong", "pairwise_month")
    assert "nan" not in " ".join(report.findings["text"])


class Noisy(ScriptedModel):
    def loglikelihood(self, requests):
        return [(-4 - score, False) for score in np.random.default_rng(0).random(len(requests))]


def test_the_leaderboard_equals_lm_evals_own_figures_and_damage_is_refused(tmp_path):
    reported = evaluate(Noisy(None), TASK, out=tmp_path, limit=12)["results"][TASK]
    row = rows(load_report(tmp_path).leaderboard)[0]
    for name in ("pairwise_year", "top1_month", "year_error", "outside_year"):
        assert row[name] == pytest.approx(reported[f"{name},none"])
    assert row["lead_in"]
    (samples,) = tmp_path.rglob("samples*")
    samples.write_text("".join(samples.read_text("utf-8").splitlines(True)[1:]), "utf-8")
    with pytest.raises(UserError, match="11 of 12 questions"):
        load_report(tmp_path)
