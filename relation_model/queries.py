"""Prediction on a file: reading its lines, and keeping finished work through a kill."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from jpdates.errors import UserError
from jpdates.files import write_jsonl
from jpdates.journal import Journal
from jpdates.tables import read_table, read_text
from relation_model.prediction import Outcome, Predictor, Query

FORMAT, VERSION = "jpdates-relation-predictions", 1
_TABLE_SUFFIXES = {".jsonl", ".ndjson", ".json", ".csv", ".tsv"}
# Enough texts for batches of like lengths, and few enough to lose little to a kill.
_CHUNK = 1024

Numbered = tuple[int, Query]


def read_queries(path: Path) -> list[Numbered]:
    """Each query with its line: a table's `text`, `a` and `b`, or one plain text on each line."""
    content = read_text(path)
    if path.suffix.lower() in _TABLE_SUFFIXES or content.lstrip().startswith('{"'):
        rows = read_table(path, required=["text"], optional=["a", "b"])
        return [(row.line, Query(**row.values)) for row in rows]
    lines = enumerate(content.split("\n"), start=1)
    if queries := [(line, Query(text.strip())) for line, text in lines if text.strip()]:
        return queries
    raise UserError(f"{path}: the file is empty. Write one text on each line.")


def predict_lines(
    predictor: Predictor, queries: Sequence[Numbered]
) -> Iterator[tuple[int, Outcome]]:
    with tqdm(desc="Predicting", total=len(queries), unit="text", leave=False) as bar:
        for start in range(0, len(queries), _CHUNK):
            lines, chunk = zip(*queries[start : start + _CHUNK], strict=True)
            outcomes = predictor.predict_many(chunk)
            bar.clear()  # The caller prints between the outcomes.
            yield from zip(lines, outcomes, strict=True)
            bar.update(len(chunk))


def line_record(line: int, outcome: Outcome) -> dict[str, Any]:
    pairs = [relation.record() for relation in outcome.relations]
    record = {"line": line, "text": outcome.text, "pairs": pairs, "error": outcome.error}
    return {"format": FORMAT, "version": VERSION, **record}


def predict_to_file(
    predictor: Predictor, queries: Sequence[Numbered], out: Path
) -> list[dict[str, Any]]:
    """Write one record for each query, carrying on after a kill. Returns the records."""
    head = b"".join(
        weight.cpu().numpy().tobytes() for weight in predictor.network.head.state_dict().values()
    )
    job = {
        "model": hashlib.sha256(head).hexdigest()[:12],
        "dtype": str(predictor.network.encoder.dtype),
        "input": hashlib.sha256(json.dumps(queries).encode()).hexdigest()[:12],
    }
    journal = Journal(out.with_name(f"{out.name}.unfinished"), FORMAT, VERSION, job)
    records = list(journal.records())
    for line, outcome in predict_lines(predictor, queries[len(records) :]):
        records.append(line_record(line, outcome))
        journal.append(records[-1])
    write_jsonl(out, records)
    journal.path.unlink()
    return records
