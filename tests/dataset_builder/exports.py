"""MediaWiki exports, written without the builder's own writer."""

from xml.sax.saxutils import escape


def page_xml(title, *revisions):
    """Each revision is a text, or (id, timestamp, text)."""
    parts = [(7, "2026-12-31T00:00:00Z", r) if isinstance(r, str) else r for r in revisions]
    history = "".join(
        f"<revision><id>{number}</id><timestamp>{time}</timestamp>"
        f"<contributor><id>99</id></contributor><text>{escape(text)}</text></revision>"
        for number, time, text in parts
    )
    return f"<page><title>{title}</title><ns>0</ns><id>1</id>{history}</page>\n"


def export_xml(*pages, version="0.11"):
    namespace = f"http://www.mediawiki.org/xml/export-{version}/"
    return f'<mediawiki xmlns="{namespace}">\n{"".join(pages)}</mediawiki>'


def year_export(path, lines, year=2011):
    text = "== できごと ==\n" + "".join(f"* {line}\n" for line in lines)
    path.write_text(export_xml(page_xml(f"{year}年の日本", text)), encoding="utf-8")
    return path
