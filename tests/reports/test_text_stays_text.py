from html.parser import HTMLParser

from markdown_it import MarkdownIt

from airflow_provider_pgreconcile.reports.markdown import render_markdown
from airflow_provider_pgreconcile.reports.page import render_html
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


def test_in_markdown(dbs):
    name = "[x](http://a.example) <b>*@all*</b> _`a`_ www.b.example\n# y"
    dbs.load(f'CREATE TABLE "{name}" (id int PRIMARY KEY)', f'INSERT INTO "{name}" VALUES (1)')
    report = dbs.audit("public.*", name=name).report
    tokens = MarkdownIt().parse(render_markdown(report))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close", "code_inline"}
    assert [child.content for child in inline if child.type == "code_inline"] == [report.html_location]
    assert sum(child.content.count(name.replace("\n", "\\n")) for child in inline) == 2
