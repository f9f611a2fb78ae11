"""The tables of one board: their columns, and the notes that say how to read them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lm_eval_tasks.answers.scoring import METRICS
from lm_eval_tasks.likelihood.lead_ins import PARTS
from lm_eval_tasks.reports.analyses.ranking import swap_sides
from lm_eval_tasks.reports.boards import Board
from lm_eval_tasks.reports.output.tables import (
    MISSING,
    Cell,
    Column,
    Row,
    Table,
    number,
    p_value,
    percent,
    span,
    text,
)
from lm_eval_tasks.reports.runs.run import OUTCOMES

# A field with more values gets a row for each, so that the table fits a page.
MAX_GROUPS_ACROSS = 4
PERCENTAGES = "Percentages, with 95% intervals."
RANKS = "A range of ranks means that the paired tests do not separate those runs."
RULE_NOTES = {
    "flexible": f"{PERCENTAGES} date needs the right year, month and day; md needs the right month "
    "and day; is_date needs any full date. The flexible rule takes the date that the text gives "
    f"as its answer, and gives credit for a partial one. The median error is in years. {RANKS}",
    "strict": f"{PERCENTAGES} The strict rule needs exactly one full date and no refusal. {RANKS}",
    "likelihood": f"{PERCENTAGES} Given two events and their two years, pairwise year is how "
    "often the model matches them correctly; chance is 50. Information is what the model knows "
    f"about the year beyond the base rates, in bits. {RANKS}",
}
SETTINGS = {
    "model": "Model",
    "backend": "Backend",
    "revision": "Revision",
    "dtype": "dtype",
    "chat_template": "Chat template",
    "template_date": "Date in the template",
    "system_prompt": "System prompt (hash)",
    "shots": "Shots",
    "thinking": "Thinking",
    "generation": "Generation",
    "lead_in": "Lead-in",
    "where": "Selection",
    "rescored_from": "Rescored from version",
}


@dataclass(frozen=True)
class BoardTables:
    board: Board[Any]
    tables: Mapping[str, pd.DataFrame]  # The report's tables for this board.
    titles: Mapping[str, str]  # The title of every board, by its name.

    @property
    def rule(self) -> str:
        return str(self.board.latest.rules[-1])

    def under(self, name: str, rule: str = "") -> pd.DataFrame:
        table = self.tables[name]
        return table[table["rule"] == (rule or self.rule)] if "rule" in table else table

    def shown_name(self, label: str) -> str:
        return f"{label} (incomplete)" if self.board.runs[label].incomplete else label

    def run_column(self, header: str = "Run", key: str = "run") -> Column:
        def cell(row: Row) -> Cell:
            return Cell(row[key] if row.get("baseline") else self.shown_name(row[key]))

        return Column(header, cell, "name")

    def leaderboard(self, rule: str) -> Table:
        if rule == "likelihood":
            scores = [
                *(percent(f"pairwise {part}", f"pairwise_{part}") for part in PARTS),
                number("information, bits", "information_bits", "z.2f"),
                percent("top-1 year", "top1_year"),
            ]
        else:
            scores = [
                *map(percent, METRICS),
                percent("within one year", "within_one_year"),
                number("median error", "median_year_error", "g"),
            ]
        columns = [
            Column("Rank", _rank),
            Column("Run", lambda row: Cell(row["run"], short_settings(row)), "name"),
            *scores,
        ]
        name = "leaderboard" + "_strict" * (rule == "strict")
        title = "Leaderboard" + f", {rule} rule" * (rule != "likelihood")
        return Table(name, title, RULE_NOTES[rule], columns, self.under("leaderboard", rule))

    def further_scores(self) -> Table:
        if self.rule == "likelihood":
            title = "Top-1 accuracy, error and probability outside the candidates"
            note = (
                f"{PERCENTAGES} The error is the mean distance of the most probable year from the "
                "true one, in years. Outside is the probability of all other text."
            )
            scores = [
                *(percent(f"top-1 {part}", f"top1_{part}") for part in PARTS),
                number("mean error", "year_error", ".1f"),
                *(percent(f"outside, {part}", f"outside_{part}") for part in PARTS),
            ]
        else:
            title = "Scores macro-averaged over years"
            note = f"{PERCENTAGES} Flexible rule. Each year of the events has the same weight."
            scores = [percent(name, f"balanced_{name}") for name in ("date", "year", "md")]
        columns = [self.run_column(), *scores]
        return Table("further_scores", title, note, columns, self.under("leaderboard"))

    def guessing(self) -> Table:
        if self.rule == "likelihood":
            note = "pairwise year is tested against the 50% of a model that ignores the event."
            scores = [percent("pairwise year", "pairwise_year")]
        else:
            note = (
                "A permutation test shuffles the run's answers among the questions. It tests "
                "right years, near years, and right months and days, so a run can beat guessing "
                "with few right years."
            )
            scores = [percent("year"), percent("year, shuffled", "shuffled_year")]
        verdict = _verdict("beats_guessing", "better than guessing", "not shown")
        columns = [self.run_column(), *scores, p_value(key="p_guessing"), verdict]
        note = f"{PERCENTAGES} {note} The p-values have Holm's correction."
        return Table("guessing", "Tests against guessing", note, columns, self._runs())

    def paired_tests(self, rule: str) -> Table:
        columns = [
            self.run_column("Ahead", "better"),
            text("Behind", "worse"),
            text("Metric", "metric"),
            percent("Lead, points", "difference"),
        ]
        note = "Tests on the same questions, with 95% intervals and Holm's correction."
        if rule != "likelihood":
            columns += [number("Questions won", "only_better"), number("Lost", "only_worse")]
            note += (
                " A pair is decided by date if possible, then by year, and then by year_error, "
                "where a run wins each question on which its year is closer. A lead that guessing "
                "could explain counts less than the lead of a run that is clearly not guessing."
            )
        columns += [p_value(), _verdict("significant", "differ", "tie")]
        name = "paired_tests" + "_strict" * (rule == "strict")
        title = "Paired tests" + f", {rule} rule" * (rule != "likelihood")
        return Table(name, title, note, columns, self.under("paired_tests", rule))

    def comparisons(self, same_model: bool) -> Table:
        table = self.tables["comparisons"]
        if len(table):
            table = self._own_side_first(table[table["same_model"] == same_model])
            table = table[table["metric"] != "is_date"]

        def other(row: Row) -> Cell:
            board = self.titles[row["other_board"]]
            is_same = row["other_run"] == row["run"]
            name = board if is_same else f"{row['other_run']} on “{board}”"
            return Cell(name, f"differs in {row['differs_in']}")

        columns = [
            self.run_column(),
            Column("Compared with", other, "text"),
            number("Shared questions", "questions"),
            text("Metric", "metric"),
            percent("Here", "score"),
            percent("There", "other_score"),
            percent("Difference", "difference", signed=True),
            p_value(),
        ]
        who = "The same model" if same_model else "Other models"
        note = (
            "Paired tests on only the questions that both runs were asked, so the scores can "
            f"differ from the leaderboards'. {PERCENTAGES} The p-values have Holm's correction."
        )
        name = "same_model_across_boards" if same_model else "other_models_across_boards"
        return Table(name, f"{who} on other boards, on shared questions", note, columns, table)

    def cutoffs(self) -> Table:
        def month(row: Row) -> Cell:
            if pd.isna(row["cutoff"]):
                return Cell(MISSING)
            interval = f"{row['cutoff_low']:%Y-%m} to {row['cutoff_high']:%Y-%m}"
            return Cell(f"{row['cutoff']:%Y-%m}", interval)

        columns = [
            self.run_column(),
            Column("Cut-off", month),
            number("Questions", "questions"),
            text("Why there is none", "reason"),
        ]
        note = (
            "The last month of a fitted decline, with its 95% interval. Scheduled events are left "
            "out, as their dates were public beforehand."
        )
        return Table("cutoffs", "Estimated cut-offs", note, columns, self.tables["cutoffs"])

    def drift(self) -> Table:
        def verdict(row: Row) -> Cell:
            return Cell("not shown" if row["direction"] == "none" else row["direction"])

        columns = [
            self.run_column(),
            Column("Drift", verdict, "text"),
            percent("Excess lateness", "excess", signed=True),
            p_value(),
            percent("Late", "late"),
            percent("Early", "early"),
            number("Favourite wrong year", "favourite_wrong_year", ".0f"),
            number("Answers with a year", "answers_with_year"),
        ]
        note = (
            f"{PERCENTAGES} A model that always answers 2023 is late without any drift. Excess "
            "lateness corrects for that: it is late minus early, minus the same difference after "
            "the wrong years are shuffled."
        )
        return Table("drift", "Do wrong years drift late?", note, columns, self.tables["drift"])

    def outcomes(self) -> Table:
        table = self.tables["outcomes"]
        seen = set(table.loc[table["answers"] > 0, "outcome"]) if len(table) else set()
        rows: dict[tuple[str, str], dict[str, Any]] = {}
        for row in table.to_dict("records"):
            rows.setdefault((row["run"], row["rule"]), row)[row["outcome"]] = row["share"]
        shares = [percent(outcome) for outcome in OUTCOMES if outcome in seen]
        columns = [self.run_column(), text("Rule", "rule"), *shares]
        note = "Percentages of each run's answers."
        return Table("outcomes", "Outcomes as a table", note, columns, table, list(rows.values()))

    def close_calls(self) -> Table:
        def reach(metric: str) -> Column:
            ends = [percent(f"{metric}_{end}").cell for end in ("min", "max")]
            return Column(
                f"{metric}, worst to best", lambda row: Cell(span(*(end(row).text for end in ends)))
            )

        columns = [self.run_column(), percent("Close calls", "close_calls")]
        columns += [reach("date"), reach("year")]
        note = (
            "Percentages. A close call is an answer for which the flexible rule found a second, "
            "nearly as good reading. The ranges give the scores if every close call were read in "
            "the worst way or the best way."
        )
        runs = self._runs()
        return Table(
            "close_calls", "Close calls", note, columns, runs if "date" in runs else runs[:0]
        )

    def by_gap(self) -> Table:
        columns = [
            self.run_column(),
            text("Years apart", "gap"),
            number("Pairs", "pairs"),
            percent("pairwise year", "pairwise_year"),
        ]
        title = "Pairwise year by gap, as a table"
        return Table("by_gap", title, PERCENTAGES, columns, self.tables["by_gap"])

    def by_field(self, name: str, field: str, metrics: Mapping[str, str]) -> Table:
        table = self.under("by_group")
        table = table[table["field"] == field]
        title, values = f"Scores by {field}, as a table", list(table["value"].unique())
        if len(values) > MAX_GROUPS_ACROSS:
            columns = [self.run_column(), text(field, "value"), number("Questions", "questions")]
            columns += [percent(header, metric) for metric, header in metrics.items()]
            return Table(name, title, PERCENTAGES, columns, table)
        rows: dict[str, dict[str, Any]] = {}
        for row in table.to_dict("records"):
            cells = {f"{values.index(row['value'])} {key}": cell for key, cell in row.items()}
            rows.setdefault(row["run"], {"run": row["run"]}).update(cells)
        scores = [
            percent(f"{header}, {value}", f"{index} {metric}")
            for metric, header in metrics.items()
            for index, value in enumerate(values)
        ]
        sizes = dict(zip(table["value"], table["questions"], strict=True))
        counts = ", ".join(f"{value} {size:,}" for value, size in sizes.items())
        note = f"{PERCENTAGES} Questions: {counts}."
        return Table(name, title, note, [self.run_column(), *scores], table, list(rows.values()))

    def settings(self) -> Table:
        def listed(row: Row) -> Cell:
            given = (f"{name}: {row[key]}" for key, name in SETTINGS.items() if row[key])
            return Cell(" · ".join(given))

        def finished(row: Row) -> Cell:
            return Cell(f"{row['finished'][:10]} {row['finished'][11:16].replace('-', ':')}")

        columns = [
            self.run_column(),
            Column("Settings", listed, "text"),
            Column("Finished", finished),
        ]
        note = f"Task {self.board.task}, {self.board.description}."
        return Table("settings", "Settings of each run", note, columns, self._runs())

    def _runs(self) -> pd.DataFrame:
        table = self.under("leaderboard")
        return table[~table["baseline"]]

    def _own_side_first(self, table: pd.DataFrame) -> pd.DataFrame:
        sided = ("board", "run", "score", "score_low", "score_high")
        swaps = {name: f"other_{name}" for name in sided}
        joined = swap_sides(table, table["board"] != self.board.name, swaps)
        places = {label: place for place, label in enumerate(self.board.runs)}
        return joined.sort_values("run", key=lambda labels: labels.map(places), kind="stable")


def short_settings(row: Row) -> str:
    if row["baseline"]:
        return str(row["guess"])
    template = {"yes": "chat template", "no": "no chat template"}.get(row["chat_template"])
    limit = re.findall(r"max_gen_toks=(\d+)", row["generation"])
    cut_off = row["unfinished"] - row.get("unanswered", 0)
    parts = [
        template or row["backend"],
        row["template_date"] and f"template dated {row['template_date']}",
        row["dtype"],
        row["shots"] not in ("", "0") and f"{row['shots']}-shot",
        row["system_prompt"] and "system prompt",
        "do_sample=True" in row["generation"] and "sampled",
        (row["thinking"] == "yes" or "enable_thinking=True" in row["generation"]) and "thinking",
        limit and f"up to {limit[0]} tokens",
        cut_off and f"{cut_off:,} cut off",
        row.get("unanswered") and f"{row['unanswered']:,} unanswered",
        row["rescored_from"] and "rescored",
    ]
    return ", ".join(part for part in parts if part)


def _rank(row: Row) -> Cell:
    if pd.isna(row["rank"]):
        return Cell("incomplete" if row["incomplete"] else "")
    ranks = [row["rank"], row["rank_worst"]]
    return Cell("–".join(map(str, dict.fromkeys(ranks))), value=sum(ranks))


def _verdict(key: str, yes: str, no: str) -> Column:
    return Column("Verdict", lambda row: Cell(yes if row[key] else no), "text")
