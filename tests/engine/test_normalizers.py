import pytest

from airflow_provider_pgreconcile.engine.normalizers import ENTRY_POINT_GROUP, chain

AGREE, DIFFER = True, False


def agree(normalizers, one, other, date_order=None, synonyms=None):
    normalize = chain(normalizers, date_order, synonyms)
    return normalize(one).agrees_with(normalize(other))


@pytest.mark.parametrize(
    ("one", "other", "order", "expected"),
    [
        ("Jan 5, 2024", "2024-01-05", None, AGREE),
        ("5th January, 2024", "2024.1.5", "mdy", AGREE),
        ("२०८१ असार ७ गते", "2081-03-07", None, AGREE),
        ("21/6/2024", "6/21/2024", None, AGREE),
        ("05/05/2024", "2024-05-05", None, AGREE),
        ("05/01/2024", "5-1-2024", None, AGREE),
        ("05/01/2024", "2024-01-05", None, DIFFER),
        ("05/01/2024", "2024-05-01", None, DIFFER),
        ("05/01/2024", "01/05/2024", None, DIFFER),
        ("05/01/2024", "2024-01-05", "dmy", AGREE),
        ("05/01/2024", "2024-05-01", "mdy", AGREE),
        ("21/6/2024", "2024-06-21", "mdy", DIFFER),
        ("5/1/24", "05-01-24", None, AGREE),
        ("5/1/24", "2024-01-05", "dmy", DIFFER),
        ("7 March 2081", "7 Asar 2081", None, DIFFER),
        ("2024-01-05 10:00", "2024-01-05 11:00", None, DIFFER),
        ("1st gate", "1", None, DIFFER),
        ("Jan Feb 2024", "2024-02-01", None, DIFFER),
    ],
)
def test_dates(one, other, order, expected):
    assert agree(["normalize_date"], one, other, order) == expected


@pytest.mark.parametrize(
    ("name", "one", "other", "expected"),
    [
        ("chrome_symbols", "01 - Koshi", "Koshi", AGREE),
        ("chrome_symbols", "1. Koshi*", "(1) Koshi", AGREE),
        ("chrome_symbols", "a) कोशी", "कोशी#", AGREE),
        ("chrome_symbols", "12 - Main Road", "47 - Main Road", DIFFER),
        ("chrome_symbols", "1.5", "2.5", DIFFER),
        ("chrome_symbols", "10 - 20", "20", DIFFER),
        ("chrome_symbols", "2-storey", "storey", DIFFER),
        ("chrome_symbols", "A. Rai", "Rai", DIFFER),
        ("chrome_symbols", "*", "", DIFFER),
        ("phone_number", "(+977) 980-000-0123", "9800000123", AGREE),
        ("phone_number", "9800000123 (old)", "9800000123", DIFFER),
        ("phone_number", "5550142 x1", "55501421", DIFFER),
        ("phone_number", "1234.567", "123.4567", DIFFER),
        ("phone_number", "-1234567", "1234567", DIFFER),
        ("phone_number", "+9841234567", "9841234567", DIFFER),
        ("phone_number", "-", "", DIFFER),
        ("whitespace_artifacts", "Ward\xa012", " Ward  12\u200b", AGREE),
        ("whitespace_artifacts", "1\xa02", "12", DIFFER),
    ],
)
def test_guards(name, one, other, expected):
    assert agree([f"normalize_{name}"], one, other) == expected


@pytest.mark.parametrize(("one", "other", "expected"), [("M", "पुरुष", AGREE), ("M", "F", DIFFER), ("?", "n/a", DIFFER)])
def test_synonyms(one, other, expected):
    assert agree([], one, other, synonyms="sex") == expected


def test_a_chain_keeps_what_an_earlier_step_dropped():
    assert not agree(["normalize_date", "normalize_casing"], "7 March 2081", "7 Asar 2081")


@pytest.mark.parametrize("nothing", [None, ""])
def test_a_function_that_keeps_nothing_makes_nothing_equal(nothing):
    assert not agree([lambda text: nothing], "refused", "unknown")


@pytest.fixture
def codes(dbs):
    return dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, code text)",
        source="INSERT INTO t VALUES (1, 'a-1'), (2, 'a-2')",
        target="INSERT INTO t VALUES (1, 'a1'), (2, 'a3')",
    )


def normalized_by(normalizer):
    return {"source_table": "t", "column_settings": {"code": {"normalizer": normalizer}}}


def test_a_callable(codes):
    counts = codes.audit(normalized_by(lambda text: text.replace("-", ""))).counts
    assert counts == {"same_after_normalization": 1, "value_mismatch": 1}


def test_an_entry_point(codes, tmp_path, monkeypatch):
    (tmp_path / "own_normalizers.py").write_text("def undash(text): return text.replace('-', '')")
    (tmp_path / "own-1.dist-info").mkdir()
    (tmp_path / "own-1.dist-info/METADATA").write_text("Name: own\nVersion: 1\n")
    (tmp_path / "own-1.dist-info/entry_points.txt").write_text(
        f"[{ENTRY_POINT_GROUP}]\nundash = own_normalizers:undash"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert codes.audit(normalized_by("undash")).counts == {"same_after_normalization": 1, "value_mismatch": 1}


def test_a_function_that_raises_is_an_error_that_quotes_no_value(codes):
    assert (
        codes.audit(normalized_by(int)).table.error == "The normalizer int raised ValueError. Make it accept any text."
    )
