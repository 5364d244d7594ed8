"""A table's characters are read as they were written, or a message says that the encoding is in doubt."""

import codecs

import pytest

from normlab.errors import UsageError
from tests.data.loading import assert_same, load_table

WESTERN = [
    ("Köln", "München", "Düsseldorf"),
    ("São Paulo", "Brasília", "ação"),
    ("Hämeenlinna", "Jyväskylä", "pää"),
    ("Þórshöfn", "Ærø", "Ísafjörður"),
]
MOSTLY_ACCENTS = [("été", "à côté", "Noël"), ("€", "€€", "€€€€")]
OTHER_SCRIPTS = {
    "cp1251": ("да", "нет", "не знаю"),
    "cp1253": ("Αθήνα", "Πάτρα", "Βόλος"),
    "cp1255": ("חיפה", "ירושלים", "אילת"),
    "cp1256": ("القاهرة", "دبي", "بيروت"),
    "cp932": ("東京", "大阪", "さっぽろ"),
    "gbk": ("北京", "上海", "广州"),
    "cp949": ("서울", "부산", "대구"),
    "cp950": ("台北", "高雄", "新竹"),
}


def labelled(labels, rows=60, columns=2):
    lines = [",".join(f"{(row + 1) * (at + 3) % 47 / 4}" for at in range(columns)) for row in range(rows)]
    header = ",".join(f"x{at}" for at in range(columns))
    return f"{header},label\n" + "".join(f"{line},{labels[row % 3]}\n" for row, line in enumerate(lines))


def load_labelled(folder, content):
    return load_table(folder, content, target="label")


@pytest.mark.parametrize("columns", [2, 20])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("labels", [*WESTERN, *MOSTLY_ACCENTS, *OTHER_SCRIPTS.values()], ids=lambda labels: labels[0])
def test_unicode_is_read_as_written(tmp_path, labels, encoding, columns):
    dataset = load_labelled(tmp_path, labelled(labels, columns=columns).encode(encoding))
    assert set(dataset.classes) == set(labels)
    assert not any("1252" in note for note in dataset.notes)


def test_utf_8_is_kept_where_its_garbled_form_looks_tidier(tmp_path):
    labels = ("à", "Köln", "Köln")
    assert set(load_labelled(tmp_path, labelled(labels, rows=400, columns=1)).classes) == set(labels)


@pytest.mark.parametrize("columns", [2, 12, 20])
@pytest.mark.parametrize("labels", WESTERN, ids=lambda labels: labels[0])
def test_windows_1252_gives_the_clean_result(tmp_path, labels, columns):
    text = labelled(labels, columns=columns)
    dataset = load_labelled(tmp_path, text.encode("cp1252"))
    assert set(dataset.classes) == set(labels)
    assert_same(dataset, load_labelled(tmp_path, text))


@pytest.mark.parametrize("city", ["Bonn", "Köln"])
def test_a_cell_that_names_an_encoding_is_only_text(tmp_path, city):
    labels = ("charset=windows-1252", city, "Kiel")
    assert set(load_labelled(tmp_path, labelled(labels)).classes) == set(labels)


def test_one_accent_far_down_is_read(tmp_path):
    text = labelled(("a", "b", "c"), rows=30_000) + "1,2,café\n" * 30
    assert "café" in load_labelled(tmp_path, text.encode("cp1252")).classes


@pytest.mark.parametrize(
    ("labels", "encoding", "garbled"),
    [(("Brno", "Plzeň", "Praha"), "cp1250", "Plzeò"), (OTHER_SCRIPTS["cp950"], "cp950", "¥x")],
)
def test_a_code_page_that_passes_for_windows_1252_is_pointed_out(tmp_path, labels, encoding, garbled):
    dataset = load_labelled(tmp_path, labelled(labels, columns=20).encode(encoding))
    assert f"the file is read as Windows-1252; if '{garbled}' is garbled, save it as CSV in UTF-8" in dataset.notes


@pytest.mark.parametrize(
    ("encoding", "labels"), [*OTHER_SCRIPTS.items(), *(("cp1252", labels) for labels in MOSTLY_ACCENTS)]
)
def test_what_would_be_mostly_accents_is_refused(tmp_path, encoding, labels):
    with pytest.raises(UsageError, match=r"encoding.*UTF-8"):
        load_labelled(tmp_path, labelled(labels).encode(encoding))


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_rows_in_two_encodings_do_not_become_two_classes(tmp_path, mark):
    text = labelled(WESTERN[0])
    appended = text.partition("\n")[2].encode("cp1252")
    with pytest.raises(UsageError, match="mixes UTF-8 with another encoding"):
        load_labelled(tmp_path, mark + text.encode() + appended)


def test_utf_16_without_its_mark_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"zero byte.*UTF-8"):
        load_labelled(tmp_path, labelled(("a", "b", "c")).encode("utf-16-le"))
