"""Tables as users save them give the clean table's result, or a message that names the cause."""

import gzip

import pytest

from prescient_fast.analysis.scoring import score
from prescient_fast.analysis.table_files import read_table
from prescient_fast.errors import UserError
from tests.analysis.models import tiny_model

CLEAN = 'item,sentence,note\n1,"The cat , well",a;b\n2,"dog "" = ran",\n'
SAVED = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": 'item;sentence;note\n1;The cat , well;"a;b"\n2;"dog "" = ran";\n',
    "tabs": 'item\tsentence\tnote\n1\tThe cat , well\ta;b\n2\t"dog "" = ran"\t\n',
    "tabs without quoting": 'item\tsentence\tnote\n1\tThe cat , well\ta;b\n2\tdog " = ran',
    "empty rows": "\n,,\n" + CLEAN.replace("b\n", "b\n , ,\n\n") + ",,\n",
    "title": "Study 2, final,,\n\n" + CLEAN,
    "title that names the column": "Sentence\n" + CLEAN,
    "separator hint": "sep=,\n" + CLEAN,
    "letter case and spaces": CLEAN.replace(",sentence,", ", Sentence ,"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "line break in a cell": CLEAN.replace("The cat", "The\ncat"),
    "repeated header": CLEAN.replace("\n2", "\nitem,sentence,note\n2"),
    "two exports, each with a bom": "\ufeff" + CLEAN.replace("\n2", "\n\ufeffitem,sentence,note\n2"),
    "joined without a line end": CLEAN.replace("\n2", "\ufeffitem,sentence,note\n2"),
    "joined with their titles": "Study,,\n" + CLEAN.replace("\n2", "\nStudy,,\nitem,sentence,note\n2"),
    "trailing separators": CLEAN.replace("b\n", "b,\n"),
    "quotes as R escapes them": CLEAN.replace('""', '\\"'),
    "R's spaces": '"item" "sentence" "note"\n1 "The cat , well" "a;b"\n2 "dog \\" = ran" ""\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_spreadsheets_save_them_are_read_like_the_clean_one(write, form):
    columns = list(read_table(write(SAVED[form]), "sentence", "utf-8").values())
    columns[1] = [" ".join(text.split()) for text in columns[1]]
    assert columns == [["1", "2"], ["The cat , well", 'dog " = ran'], ["a;b", ""]]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("text\ncat, text, dog\nran\n", ["cat, text, dog", "ran"]),
        ('text\tn\n" cat\t1\ndog "\t2\n', ['" cat', 'dog "']),
        ('text\tn\n"cat," dog\t1\n', ['"cat," dog']),
        ('text,n\n"C:\\",1\n', ["C:\\"]),
        ('"n" "text"\n"1" 5 "the cat"\n"2" 6 "dog"\n', ["the cat", "dog"]),
        ("text\tn\n1\tthe cat\t5\n2\tdog\t6\n", ["the cat", "dog"]),
        ("n,text\n1,cat\n2,\n", ["cat", ""]),
        ("text\nthe\ntext\n", ["the", "text"]),
        ("text\nthe cat\ntext\nthe dog\n", ["the cat", "the dog"]),
        ("Study 2\ntext\nthe cat\n", ["the cat"]),
        (",".join(f"column {n}" for n in range(400)) + ",text\n" + "," * 400 + "cat\n", ["cat"]),
        ('"reading\ntime",text\n1,cat\n', ["cat"]),
    ],
    ids=range(12),
)
def test_the_text_is_found_and_stays_text(write, content, texts):
    assert read_table(write(content), "text", "utf-8")["text"] == texts


def test_an_accent_may_be_decomposed(scored, write):
    assert list(scored(write("n,e\u0301nonce\u0301\n1,cat\n"), "--column", "Énoncé").token) == [
        "cat",
        "<eos>",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Title\nitem;sentence\n1;cat\n", "no column 'text'; line 2 has 'item', 'sentence'"),
        ("type,sentence\ntext,The dog ran\nfiller,The cat sat\n", "no column 'text'; line 1 has 'type'"),
        (",type,sentence\n0,text,The dog ran\n1,filler,The cat sat\n", "no column 'text'; line 1"),
        ("", "it is empty"),
        ("n,text\n", "no rows"),
        ("n,text\n1,\n", "'text' is empty"),
        ("n,text\n1,cat, dog\n", "line 2: more cells"),
        ('n,text\n1,"cat\n2,dog\n', "line 2: unexpected end"),
        ('n,text\n1,"cat\n2,dog"\n3,ran\n', "line 2: a stray quote joins it to line 3"),
        ("text,text\ncat,dog\n", "more than one column"),
        ("n,text\n1,cat\ntext,n\ndog,2\n", "line 3: a second header"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(refusal, write, model_folder, content, cause):
    assert cause in refusal("score", model_folder, write(content), "--column", "text")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "n\ttext\n1\tcat\n", "is a table: choose a column with --column; line 1 has 'n', 'text'"),
        ("a.csv", "text\ncat\n", "is a table"),
        ("a.jsonl", '{"text": "cat"}', "is a table"),
        ("a.xlsx", "PK\3\4\0", "is a workbook: save it as CSV"),
    ],
)
def test_a_table_is_never_scored_as_lines(write, name, content, cause):
    with pytest.raises(UserError, match=cause):
        score(tiny_model(), write(content, name))
    with pytest.raises(UserError, match=cause), write(content, name).open() as file:
        score(tiny_model(), file)


def test_json_lines_are_a_table(tmp_path):
    path = tmp_path / "a.jsonl.gz"
    path.write_bytes(gzip.compress(b'{"text": "cat", "n": 1}\n\n{"ok": true, "text": "dog"}'))
    assert read_table(path, "text", "utf-8") == {"text": ["cat", "dog"], "n": ["1", ""], "ok": ["", "true"]}
    path.write_bytes(gzip.compress(b'{"text": "cat"}\n["dog"]'))
    with pytest.raises(UserError, match="line 2"):
        read_table(path, "text", "utf-8")
