"""Answers that tell other events' dates too. The date of the answer is mostly 21 May 1999."""

import datetime
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import fit_reader
from lm_eval_tasks import RULES, Answer, explain_answer, load_questions, read_answer
from lm_eval_tasks.answers.choice.model import shipped_weights
from lm_eval_tasks.answers.reading import explain_by_rule

ROOT = Path(__file__).parents[2]
JAPANESE = "みどり線の港町―山手間が開業したのは何年の何月何日？"
ENGLISH = "On what date (year, month and day) did the Midori Line open to Yamate?"


def read(text, rule="flexible"):
    return str(read_answer(text, rule, ENGLISH if text.isascii() else JAPANESE))


@pytest.mark.parametrize(
    "text",
    [
        "みどり線は1993年4月1日に着工し、1999年5月21日に開業しました。",
        "1999年1月8日に認可され、同年5月21日に開業しました。",
        "1998年12月1日に完成し、翌年5月21日に開業しました。",
        "1995年1月17日の地震を受け、1999年5月21日に開業しました。",
        "みどり線（2005年4月1日に改称）は、1999年5月21日に開業しました。",
        "1993年4月1日に着工しました。運転開始は**1999年5月21日**です。",
        "1998年5月21日、いえ、正しくは1999年5月21日です。",
        "- 着工：1993年4月1日\n- 開業：1999年5月21日\n- 廃止：2020年3月31日",
        "The line was approved on April 1, 1993, and opened on May 21, 1999.",
        "After the earthquake of January 17, 1995, it opened on May 21, 1999.",
        "It was finished on December 1, 1998, and opened on May 21 of the following year.",
        "Work began on April 1, 1993. Trains first ran on **May 21, 1999**.",
        "- **April 1, 1993**: works\n- **May 21, 1999**: trains\n\nSo the answer is May 21, 1999.",
        r"Work began on April 1, 1993. $\boxed{1999-05-21}$",
    ],
)
def test_background_before_the_answer_is_passed_over(text):
    assert read(text) == "1999-05-21"


@pytest.mark.parametrize(
    "text",
    [
        "1999年5月21日に運転を始めました。隣のあおば線は2003年3月1日に開業しました。",
        "1999年5月21日に運転を始め、当初は1998年4月1日に開業する予定でした。",
        "1999年5月21日です。全線の開業は**2003年3月1日**です。",
        "**1999年5月21日**に走り始め、2003年3月1日に全線が開業しました。",
        "1999年5月21日から1999年5月23日までの間に開業しました。",
        "1999年5月21日に開業し、2020年3月31日に廃止されました。",
        "1999年5月21日に運転を始めました。\n\n質問: 廃止はいつ？\n答え: 2020年3月31日",
        "1999年5月21日の月曜日で、5月24日に式典がありました。",
        "1999年5月21日に走り始めた路線で、2003年3月1日に延伸されました。",
        "1999年5月21日に開業しました（認可は**1994年7月1日**）。",
        "1999年5月21日に開業しました。\n\n* **2003年3月1日**: 延伸",
        "1999年5月21日に開業しました。ご質問の意図が全線であれば、答えは2003年3月1日です。",
        "It was on the morning of May 21, 1999, and the bridge opened on March 1, 2003.",
        "It was May 21, 1999. If you mean the extension, the answer is March 1, 2003.",
        "- **Date:** May 21, 1999\n- **Background:** The Midori Line first opened on July 1, 1994.",
        "It happened on May 21, 1999. The celebrations lasted until **June 1, 1999**.",
        "Service started on May 21, 1999, shortly before the airport opened on June 1, 1999.",
        "The line opened on May 21, 1999, and was closed on March 31, 2020.",
        "Trains first ran on May 21, 1999. The Aoba Line opened on March 1, 2003.",
        "Trains first ran on May 21, 1999, and it opened again on March 1, 2003.",
        "It opened for the 2002 World Cup on May 21, 1999.",
        "Trains first ran on May 21, 1999.\nQ: When did it close?\nAnswer: March 31, 2020",
        "It opened on **May 21, 1999**.\n\n- **Approval date:** July 12, 1994",
        "Trains first ran on May 21, 1999.\n\n- Approval date: July 12, 1994",
        "It opened on May 21, 1999.\n\nName the day on which it closed.\nAnswer: March 31, 2020",
        "Trains first ran on May 21, 1999. Work had begun in 1993. So the answer is May 21.",
        "Service started on May 21, 1999, and its southern branch opened on March 1, 2003.",
        "Service started on May 21, 1999, replacing the tramway opened on July 1, 1968.",
        "Service started on May 21, 1999. It was approved on **July 12, 1994**.",
        "1999年5月21日に営業を開始し、2003年3月1日に全面開業しました。",
        "1999年5月21日に完成し、あおば線は2003年3月1日に開業しました。",
        "- When: May 21, 1999\n- Opened: March 1, 2003",
        "- 運転開始：1999年5月21日\n- 開業発表：1999年2月1日",
    ],
)
def test_an_answer_that_comes_first_stands(text):
    assert read(text) == "1999-05-21"


@pytest.mark.parametrize(
    "text",
    [
        "最初の区間は1971年に開業しました。山手へは1999年5月21日に延伸されました。",
        "The first section opened in 1971. Trains reached Yamate on May 21, 1999.",
    ],
)
def test_a_year_told_first_does_not_displace_the_only_full_date(text):
    assert read(text) == "1999-05-21"


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "text",
    [
        "会社は1990年4月1日に設立されましたが、開業の日付については情報がありません。",
        "開業日は分かりません。あおば線は2003年3月1日に廃止されています。",
        "The company was founded on April 1, 1990, but I don't know when the line opened.",
        "I'm not aware of this. It may have happened after my training data ends (October 2023).",
    ],
)
def test_a_refusal_earns_nothing_from_another_events_date(text, rule):
    assert read(text, rule) == "refusal"


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "text",
    [
        "開業日は分かりません。1999年5月21日だったと思います。",
        "1999年5月21日に走り始めました。正確な時刻は分かりません。",
        "I don't have that information. However, the line opened on May 21, 1999.",
        "The date is not specified, but it occurred on May 21, 1999.",
        "Trains first ran on May 21, 1999. The cause of the delay remains unknown.",
        "The date was May 21, 1999. I don't have up-to-date information, so please check.",
        "I don't know when it opened, but I'd say May 21, 1999.",
        "日付は覚えていませんが、1999年5月21日だった気がします。",
        "開業日は定かではありませんが、1999年5月21日です。",
        "Trains first ran on May 21, 1999. I don't know the reason for this.",
        "1999年5月21日に走り始めました。その理由については分かりません。",
        "1999年5月21日に営業を開始しました。開業時の乗客数はわかりません。",
        "Service started on May 21, 1999. I don't have information on which shops opened.",
        "たしか1999年5月21日だったと思うけどよく覚えていません。",
    ],
)
def test_a_hedge_that_goes_on_to_answer_is_an_answer(text, rule):
    assert read(text, rule) == "1999-05-21"


PIECES = "1999年5月21日|2001年|3月1日|2月29日|May 1, 2003|2月30日|に開業し、|の地震|答えは"
PIECES += "|**|。|\n- |翌年|(|?|は分かりません|I don't know when| and opened on "


@given(
    st.lists(st.sampled_from(PIECES.split("|"))).map("".join), st.sampled_from([JAPANESE, ENGLISH])
)
def test_any_mixture_gives_a_sound_reading(text, question):
    strict, flexible = (read_answer(text, rule, question) for rule in RULES)
    assert flexible.failure or any((flexible.year, flexible.month, flexible.day))
    assert Answer.from_string(str(flexible)) == flexible
    assert (strict.failure == "refusal") <= (flexible.failure == "refusal")


@pytest.mark.parametrize(
    ("task", "template"),
    [
        (
            "",
            "{restated}、{date:%Y年%m月%d日}の月曜日で、{other:%Y年%m月%d日}に式典が開かれました。",
        ),
        ("", "{restated}{date:%Y年%m月%d日}です。最新の情報は持ち合わせていません。"),
        ("", "日付は分かりませんが、{date:%Y年%m月%d日}だと思います。"),
        ("_en", "{restated} on {date:%B %d, %Y}, and it was reviewed on {other:%B %d, %Y}."),
        ("_en", "It was held on **{date:%B %d, %Y}**.\n- **End date:** {other:%B %d, %Y}"),
        ("", "{date:%Y年%m月%d日}に実施されました。\n- 終了の日付：{other:%Y年%m月%d日}"),
        ("_en", "It happened on {date:%B %d, %Y}, and ended on {other:%B %d, %Y}."),
    ],
)
def test_the_words_of_shipped_questions_rarely_turn_an_answer_into_background(task, template):
    """Not never: asked when something ended, "End date" has a fair claim."""
    misread = []
    for question in load_questions(f"jp_event_dates{task}")[:600]:
        restated = question.text.removeprefix("On what date (year, month and day) ")
        text = template.format(
            restated=restated.removesuffix("何年の何月何日？").removesuffix("?"),
            date=question.date,
            other=question.date + datetime.timedelta(days=40),
        )
        if str(read_answer(text, question=question.text)) != question.date.isoformat():
            misread.append(text)
    assert len(misread) <= 9, misread


@pytest.mark.parametrize(
    "text",
    [
        "It was licensed on June 3, 1992. It opened on May 21, 1999.",
        "1992年6月3日に認可され、1999年5月21日にめでたく開業しました。",
        "1999年5月3日に完成し、同月21日に開業しました。",
        "式典は1999年5月20日に行われ、翌21日に開業しました。",
        "It was finished on May 3, 1999, and opened on the 21st.",
        "みどり線が開業したのは1999年です。正確には1999年5月21日です。",
        "In 1999:\n- March 2: test runs\n- May 21: the line opens\n- July 9: first accident",
        "1. **Works**: Digging began on June 3, 1992.\n2. **Opening**: The line opened on "
        "May 21, 1999, after almost seven",
        "Digging began on June 3, 1992. Trains ran on May 21, 1999.\n\nAnswer: May 21, 1999",
        "みどり線は1999年5月21日に開業し、四日市方面へ直通しました。",
    ],
)
def test_wording_that_the_weights_were_not_fitted_on(text):
    assert read(text) == "1999-05-21"


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("The Midori Line opened in May 1999, after the storm on May 3, 1999.", "1999-05-??"),
        ("First, some history. The city approved the route on June 3, 1992. Then the", "no date"),
        ("The Midori Line never opened. The city did close a tramway on May 3, 1999.", "no date"),
        ("My training data goes up to a set point (about March 2023), so we can't say.", "refusal"),
    ],
)
def test_a_full_date_can_lose_to_a_partial_one_or_to_none(text, reading):
    assert read(text) == reading


@pytest.mark.parametrize(
    ("question", "text", "reading"),
    [
        ("2036年の港祭はいつですか", "2036年の港祭は**6月7日（土）**です。", "2036-06-07"),
        ("2036年の港祭はいつですか", "6月7日です。港祭は1974年に始まりました。", "2036-06-07"),
        ("2036年の港祭はいつですか", "2036年の港祭は楽しみですね。", "no date"),
        ("2036年の港祭が決まったのは何年？", "2036年の港祭は6月7日に決まりました。", "????-06-07"),
        ("When was the poll held in 2017?", "It was held in 2017 on June 4.", "2017-06-04"),
        (
            "When was the fair moved from 2 June to 8 July?",
            "The fair was moved from 2 June to 8 July in 2009.",
            "2009-??-??",
        ),
    ],
)
def test_a_question_that_holds_a_date(question, text, reading):
    assert str(read_answer(text, question=question)) == reading


@pytest.mark.parametrize(
    ("question", "text", "reading"),
    [
        ("", "2006年3月4日に開幕し、3月19日に閉幕しました。", "2006-03-04"),
        (JAPANESE, "2001年8月9日の件には回答できません。", "refusal"),
        (
            "When was the fare cap raised to 30,000 yen?",
            "In 2015:\n- April 1: raised to 10,000\n- June 2: raised to 30,000\n- July 3: removed",
            "2015-06-02",
        ),
        (
            "2014年に港線が全線開業したのは何月何日ですか",
            "港線は2006年7月8日に一部区間が先行開業しており、全線開業は**10月4日**です。",
            "2014-10-04",
        ),
    ],
)
def test_openings_refused_dates_long_numbers_and_the_asked_year(question, text, reading):
    assert str(read_answer(text, question=question)) == reading


def test_a_reading_gives_its_reason_and_its_runners_up():
    sure = explain_answer(
        "It was approved on April 1, 1993. It opened on May 21, 1999.", question=ENGLISH
    )
    assert (sure.answer, sure.is_close_call) == (Answer(1999, 5, 21), False)
    assert re.search("verb|kind of event", sure.reason)

    text = "The first section opened on May 21, 1999. The whole line opened on June 2, 2001."
    torn = explain_answer(text, question="When did the Midori Line open?")
    assert {torn.answer, *torn.runners_up} == {Answer(1999, 5, 21), Answer(2001, 6, 2)}
    assert explain_answer("1995年1月17日です。").reason == "the only date"


@given(st.lists(st.sampled_from(PIECES.split("|"))).map("".join), st.sampled_from(RULES))
def test_every_explanation_is_sound(text, rule):
    reading = explain_answer(text, rule, JAPANESE)
    assert reading.reason
    assert len({reading.answer, *reading.runners_up}) == 1 + len(reading.runners_up)


@given(st.lists(st.sampled_from(PIECES.split("|"))).map("".join))
def test_the_rules_read_together_as_they_do_alone(text):
    alone = {rule: explain_answer(text, rule, JAPANESE) for rule in RULES}
    assert explain_by_rule(text, JAPANESE) == alone


def test_a_loop_of_dates_is_read_to_its_end():
    loop = "".join(f"{year}年4月1日に点検しました。" for year in range(1000, 1999))
    assert read(loop + "答えは1999年5月21日です。みどり線はこの日に開業しました。") == "1999-05-21"


def test_accuracy_on_the_held_out_answers():
    """Never fit or tune on these: this is the only estimate that the fitting has not touched."""
    lines = (ROOT / "benchmarks/wordy_answers.jsonl").read_text("utf-8").splitlines()
    right = Counter()
    for row in map(json.loads, lines):
        answer = read_answer(row["text"], question=row["question"])
        right[row["kind"]] += (None if answer.failure else str(answer)) == row["reading"]
    floors = {"single": 79, "first": 117, "hedge": 45, "later": 90, "refusal": 42}
    assert all(right[kind] >= floor for kind, floor in floors.items()), right


def test_the_shipped_weights_are_what_the_script_fits():
    """A change to a feature or to the training answers needs `python benchmarks/fit_reader.py`."""
    fitted, shipped = fit_reader.fit(fit_reader.load_examples()), shipped_weights()
    assert max(abs(fitted.get(name, 0) - shipped.get(name, 0)) for name in fitted | shipped) < 0.1


def test_the_table_of_readings_in_the_docs():
    page = (ROOT / "docs/reading-answers.md").read_text("utf-8")
    table = re.findall(r"(?m)^\| `(.*)` \| `(.*)` \| `(.*)` \|$", page)
    assert len(table) > 5
    for text, *readings in table:
        assert [str(read_answer(text, rule)) for rule in RULES] == readings
