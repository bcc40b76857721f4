from html.parser import HTMLParser

from airflow_provider_pgreconcile.reports.html import render_html
from airflow_provider_pgreconcile.reports.terminal import render_terminal

NAME = "<img src=x>\x1b[2J"


def report_with_markup_everywhere(dbs):
    dbs.load(
        f'CREATE TABLE "{NAME}" (id text PRIMARY KEY, "{NAME}" text)',
        source=f"""INSERT INTO "{NAME}" VALUES ('{NAME}', '</script><img src=x>')""",
        target=f"""INSERT INTO "{NAME}" VALUES ('{NAME}', E'\\nSummary: 0 rows\u202e')""",
    )
    return dbs.audit("public.*", name=NAME).report


def test_in_the_page(dbs):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    page = render_html(report_with_markup_everywhere(dbs))
    parser.feed(page)
    assert "img" not in tags
    assert "&lt;/script&gt;" in page


def test_in_the_terminal(dbs):
    lines = render_terminal(report_with_markup_everywhere(dbs)).splitlines()
    assert all(line.isprintable() for line in lines)
    assert sum(line.startswith("Summary:") for line in lines) == 1
