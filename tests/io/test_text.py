"""Turning a file's bytes into text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym.io import text
from htc_gym.io.text import Text, read_text
from htc_gym.utils.errors import InputError
from tests.helpers import refuse, succeed
from tests.io.reading import CASES
from tests.io.samples import save

ENGLISH = "id,text,label\n" + "".join(
    f"{n},the parcel has not arrived and I want a refund,Shipping\n" for n in range(400)
)
RUSSIAN = "\u0442\u0451\u043f\u043b\u044b\u0435 \u0441\u0430\u043f\u043e\u0433\u0438 \u0437\u0438\u043c\u043e\u0439"
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("p\u0159\u00edli\u0161 \u017elu\u0165ou\u010dk\u00fd k\u016f\u0148", "cp1250"),
        ("le colis est arriv\u00e9 tr\u00e8s ab\u00eem\u00e9", "cp1252"),
        ("prosz\u0119 o zwrot pieni\u0119dzy za ksi\u0105\u017ck\u0119", "cp1250"),
        (RUSSIAN, "cp1251"),
        (RUSSIAN, "koi8-r"),
        ("\u6211\u7684\u5305\u88f9\u8fd8\u6ca1\u6709\u5230\uff0c\u8bf7\u7ed9\u6211\u9000\u6b3e", "gbk"),
        *[(RUSSIAN, encoding) for encoding in UNICODE],
    ],
)
def test_the_encoding_of_texts_beside_ascii_ids_and_labels(tmp_path, words, encoding):
    content = "id,text,label\n" + f"0,{words},Other\n" * 20
    assert read_text(save(tmp_path, "a.csv", content.encode(encoding))) == content


@pytest.mark.parametrize(
    ("words", "encoding"),
    [("na\u00efve", "cp1252"), ("d\u00e9j\u00e0 vu for \u00a320", "cp1252"), *[(RUSSIAN, name) for name in UNICODE]],
)
def test_a_few_lines_among_many_in_ascii(tmp_path, words, encoding):
    content = (ENGLISH + f"0,{words},Other\n") * 3
    assert read_text(save(tmp_path, "a.csv", content.encode(encoding))) == content


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path, content):
    assert read_text(save(tmp_path, "a.txt", content)) == content


@pytest.mark.parametrize("flags", [[], ["--encoding", "utf-8"]])
def test_one_bad_byte_is_refused_by_its_line(flags):
    refuse("line 202: it is not utf-8", "inspect", CASES / "one-bad-byte.csv", *flags)


def test_bad_bytes_are_replaced_only_on_request():
    succeed("inspect", CASES / "one-bad-byte.csv", "--encoding", "utf-8:replace")
    lines = read_text(CASES / "one-bad-byte.csv", "utf-8:replace").splitlines()
    assert lines[200:] == ["Gr\u00f6\u00dfe 199 f\u00fcr Schuhe,K\u00fcche", "caf\ufffd x,K\u00fcche"]


@given(
    st.sampled_from([("utf-8", b"\xff"), ("utf-16-be", b"\xdc\x00"), ("cp1252", b"\x81"), ("cp932", b"\x81 ")]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(0, 30),
    st.integers(1, 40),
)
def test_the_line_of_a_bad_byte_is_right_wherever_a_chunk_ends(tmp_path, damage, line_end, good_lines, chunk):
    encoding, bad = damage
    good = f"\u00a7 1{line_end}".encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_CHUNK", chunk)
        with pytest.raises(InputError, match=f"line {good_lines + 1}: it is not {encoding}"):
            read_text(save(tmp_path, "a.txt", good * good_lines + bad + good), encoding)


def test_a_file_that_ends_inside_a_character_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 2: it is not utf-8"):
        read_text(save(tmp_path, "a.txt", f"{RUSSIAN}\n{RUSSIAN}".encode()[:-1]))


@pytest.mark.parametrize("quiet", [False, True])
def test_an_encoding_can_be_learned_without_a_warning(tmp_path, caplog, quiet):
    assert Text(save(tmp_path, "a.txt", RUSSIAN.encode("cp1251")), quiet=quiet).encoding == "windows-1251"
    assert ("read as windows-1251" in caplog.text) != quiet
