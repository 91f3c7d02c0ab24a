import gzip
import io
import random
import zipfile

import pytest

from cascade.errors import InputError
from cascade.traces.readers import stream

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
WESTERN = ["a", "é", "Été", "größe", "€5", "“q”", "niño – ação"]
FORMS = [
    "-" * 40 + "\nts,isl,osl,class\n0,5,1,{}\n",
    "# " + "=" * 11 + "\nts,isl,osl,class\n0,5,1,{}\n",
    "ts,isl,osl,class\n0,5,1,{}",
    '"time_s";"prompt_tokens";"completion_tokens";"class"\r\n0;5;1;"{}"\r\n',
    "# Données – résumé\n\nclass\ttime\tisl\tosl\n{}\t0\t5\t1\n",
    '{{"ts":0,"isl":5,"osl":1,"class":"{}"}}\n',
]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_short_files_keep_their_letters(write, encoding):
    names = WESTERN if encoding == "cp1252" else [*WESTERN, "代码", "Привет", "😀"]
    for text in (form.format(name) + end for form in FORMS for name in names for end in ("", " ")):
        with stream.TextFile(write(text.encode(encoding))).cursor() as cursor:
            assert cursor.chunk(1000).text == text.replace("\r", "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "cp1252"])
def test_a_first_accent_may_come_late(load, write, encoding):
    text = "time_s,isl,osl,class\n" + "0,5,1,a\n" * 20_000 + "1,5,1,Été €\n"
    assert load(path=write(gzip.compress(text.encode(encoding), 1))).classes == ("a", "Été €")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_sample_may_end_anywhere(load, write, monkeypatch, encoding):
    monkeypatch.setattr(stream, "_SAMPLE_BYTES", 100)
    for shift in range(4):
        text = f"time_s,isl,osl,class\n0,{'5' * (shift + 1)},1,{'😀' * 40}\n"
        assert load(path=write(text.encode(encoding))).classes == ("😀" * 40,)


def test_stray_bytes_in_a_column_that_is_not_read(load, write):
    content = "time_s,isl,osl,prompt\n0,5,1,你好".encode()[:-1] + b"\n1,6,1,\x81\xff\n"
    for mark in (b"", b"\xef\xbb\xbf"):
        assert load(path=write(mark + content)).input_tokens.tolist() == [5, 6]


def test_binary_files_are_called_so(load, write):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("trace.csv", "time_s,isl,osl\n0,5,1\n")
    for content in (
        archive.getvalue(),
        random.Random(0).randbytes(5000),
        bytes(64),
        b"9" * 5000 + "time_s;isl;osl\n0;5;1\n".encode("utf-16"),
        b"\x89PNG\r\n\x1a\n\0\0\0\r",
    ):
        with pytest.raises(InputError, match="a binary file"):
            load(path=write(content))
