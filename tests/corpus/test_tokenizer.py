import pytest
from hypothesis import given
from hypothesis import strategies as st

from prescient_fast.corpus.tokenizer import Tokenizer, looks_like_prose
from prescient_fast.corpus.vocabulary import Vocabulary, read_words, write_words
from prescient_fast.errors import UserError

WIKITEXT = Vocabulary(["<eos>", "<unk>", "@-@", "'s", "The", "U.S.", "Mr.", "B-", ".5", ".", ","])
PENN = Vocabulary(["<eos>", "N", "n't", "'s", "do", "mr."])


@pytest.mark.parametrize(
    ("line", "tokens"),
    [
        (
            "“Don’t,” said the well-known man... (1,000.5)",
            '" Don\'t , " said the well-known man ... ( 1,000.5 )',
        ),
        ("Это текст, да?", "Это текст , да ?"),
        ("मैं हिन्दी बोलता हूँ।", "मैं हिन्दी बोलता हूँ ।"),
        ("مَرْحَبًا، عالم", "مَرْحَبًا ، عالم"),
        ("我爱Python。", "我 爱 Python 。"),
        ("น้ำดี", "น้ ำ ดี"),
        ("한국어 문장.", "한국어 문장 ."),
        ("cafe\u0301\xa0<unk>.", "café <unk> ."),
    ],
)
def test_prose_in_any_script(line, tokens):
    assert Tokenizer().split(line) == tokens.split()


@pytest.mark.parametrize(
    ("vocabulary", "line", "tokens"),
    [
        (
            WIKITEXT,
            "Mr. Li's well-known 1,000.5 (U.S.).",
            "Mr. Li 's well @-@ known 1 @,@ 000 @.@ 5 ( U.S. ) .",
        ),
        (WIKITEXT, "B-52s don’t.", "B @-@ 52s don 't ."),
        (WIKITEXT, "The U.K. 's <unk> @-@ Salon.com .255 .", "The U.K. 's <unk> @-@ Salon.com .255 ."),
        (WIKITEXT, "He left ( at noon ) she said.", "He left ( at noon ) she said ."),
        (WIKITEXT, "In the U.K., he said.Then left", "In the U.K. , he said . Then left"),
        (WIKITEXT, " = = F.C. Porto = = ", "= = F.C. Porto = ="),
        (PENN, "Mr. Li's well-known N don't", "mr. li 's well-known N do n't"),
    ],
)
def test_typed_text_is_split_as_the_corpus_was(vocabulary, line, tokens):
    assert [token.text for token in vocabulary.tokenize(line)] == tokens.split()


@given(
    st.text(st.characters() | st.sampled_from("a1'’-.,@ n't")),
    st.sampled_from([Vocabulary(["<eos>"], Tokenizer(lowercase=True)), WIKITEXT, PENN]),
)
def test_the_typed_pieces_make_up_the_line_word_by_word(line, vocabulary):
    tokens = vocabulary.tokenize(line)
    assert "".join(token.typed for token in tokens) == "".join(line.split())
    assert all(token.text and token.typed for token in tokens)
    by_word = [token for word in line.split() for token in vocabulary.tokenize(word)]
    assert vocabulary.tokenize(line + " (") == [*by_word, ("(", "(")]


def test_prose_is_told_from_tokenised_text():
    for prose in (
        "the cat sat.\n",
        "So, it goes. On and on ",
        "我们今天下午一起去公园散步吧。\n",
        "你好\uff0c再见。\n",
        "床前明月光\n",
        "你好 我很好 今天天气不错\n",
    ):
        assert looks_like_prose(prose * 50)
    for tokenised in (
        "Mr. Li , of the U.S. , sat .\n",
        "mr. li of acme inc. sold N\n",
        "我们 今天 散步 。\n",
        "我们 在 图书馆 看 书\n谢谢\n",
        "私 は コンピューター を 使い ます 。\n",
    ):
        assert not looks_like_prose(tokenised * 50)


def test_unknown_words():
    assert WIKITEXT.encode(["The", "lobster"]) == [4, WIKITEXT.unk]
    with pytest.raises(UserError, match="'lobster' is not in"):
        PENN.encode(["do", "lobster"])


@pytest.mark.parametrize(("words", "cause"), [(["a"], "no <eos>"), (["<eos>", "a", "a"], "repeats 'a'")])
def test_a_bad_vocabulary_is_refused(words, cause):
    with pytest.raises(UserError, match=cause):
        Vocabulary(words)


@given(st.lists(st.text()))
def test_any_word_survives_the_file(tmp_path_factory, words):
    words = [
        "\ufeff",
        "",
        " ",
        '"',
        '""',
        '"a"',
        "\\",
        "\\n",
        "a\nb",
        "\r",
        "\0",
        "\x85",
        "\ud800",
        "é",
        *words,
    ]
    path = tmp_path_factory.getbasetemp() / "vocab.txt"
    write_words(path, words)
    assert read_words(path) == words
