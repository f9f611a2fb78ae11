"""Times the extractor on a dump beside two other readers, and checks its markup cleaner.

    pip install mwxml
    python benchmarks/builder_extract.py DUMP.xml.bz2

DUMP is a small part of a Japanese Wikipedia dump. Its pages are repeated to make a large one, and
its dated bullets are put on a year page.
"""

import bz2
import re
import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import mwparserfromhell
import mwxml

from dataset_builder import extract_events
from dataset_builder.wikipedia.export import read_export
from dataset_builder.wikipedia.markup import markup_fault, plain_lines

COPIES = 8
REPEATS = 2
TITLE = "2012年の日本"
DATED_BULLET = re.compile(r"^\*+ ?((?:\[\[)?\d+月\d+日.*)", re.MULTILINE)


def opened(path: Path) -> IO[bytes]:
    return bz2.open(path) if path.suffix == ".bz2" else path.open("rb")


def with_mwxml(path: Path) -> None:
    with opened(path) as file:
        for page in mwxml.Dump.from_file(file):
            if page.title == TITLE:
                mwparserfromhell.parse(list(page)[-1].text).strip_code()


def with_iterparse(path: Path) -> None:
    """The paper's XML library, as a stream."""
    with opened(path) as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.endswith("}page"):
                if element.findtext("{*}title") == TITLE:
                    mwparserfromhell.parse(element.findtext(".//{*}text")).strip_code()
                element.clear()


def best_seconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_megabytes(path: Path) -> float:
    tracemalloc.start()
    extract_events(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main(dump: Path, folder: Path) -> None:
    articles = read_export(dump, lambda title: ":" not in title).pages.values()
    lines = [line for page in articles for line in plain_lines(page.text) if line[0] == "*"]
    print(f"{len(lines)} bullets in {len(articles)} articles:", Counter(map(markup_fault, lines)))

    bullets = [f"* {line}" for page in articles for line in DATED_BULLET.findall(page.text)]
    text = escape("\n".join(["== できごと ==", *bullets]))
    revision = f"<revision><id>1</id><timestamp>2020-01-01T00:00:00Z</timestamp><text>{text}</text>"
    end = (
        f"<page><title>{TITLE}</title><ns>0</ns><id>1</id>{revision}</revision></page></mediawiki>"
    )
    xml = bz2.decompress(dump.read_bytes())
    first, last = xml.index(b"<page>"), xml.rindex(b"</page>") + len(b"</page>")
    pieces = [xml[:first], xml[first:last], end.encode()]
    megabytes = (len(pieces[0]) + COPIES * len(pieces[1]) + len(pieces[2])) / 1e6

    small = folder / "small.xml"
    small.write_bytes(b"".join(pieces))
    found = extract_events(small)
    reasons = Counter(line.reason for line in found.left_out)
    print(f"{len(bullets)} dated bullets gave {len(found.events)} events:", reasons)
    for name, pack in (("dump.xml", bytes), ("dump.xml.bz2", bz2.compress)):
        head, pages, tail = map(pack, pieces)
        (folder / name).write_bytes(head + pages * COPIES + tail)
        for read in (extract_events, with_iterparse, with_mwxml):
            seconds = best_seconds(partial(read, folder / name))
            print(f"{name:13} {read.__name__:15} {megabytes / seconds:5.0f} MB/s of XML")
    for path in (small, folder / "dump.xml"):
        print(f"{path.stat().st_size / 1e6:.0f} MB: Python's peak is {peak_megabytes(path):.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
