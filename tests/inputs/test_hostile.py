"""Inputs that are small, and whose shape alone could cost a crash, gigabytes or minutes."""

import json

import pytest
from inputs.bench import applied, refusal
from project import edit, write


def plan(*changes):
    return json.dumps({"changes": changes})


def test_a_title_of_many_spaces_is_not_split_at_each(tmp_path):
    assert "too long" in refusal(tmp_path, {}, b"diff --git " + b"a " * 30_000, "bad-input")


def test_a_deeply_nested_op_is_refused(tmp_path):
    nested = b'{"a":' * 700 + b"1" + b"}" * 700
    assert '"op"' in refusal(tmp_path, {}, b'{"changes": [{"op": %s}]}' % nested, "bad-input")


@pytest.mark.parametrize("encoding", ["idna", "punycode"])
def test_an_encoding_for_host_names_is_refused(tmp_path, encoding):
    for change in (write("f", "é", encoding=encoding), edit("f", "a", "é", encoding=encoding)):
        assert "host names" in refusal(tmp_path, {"f": b"a-"}, plan(change), "encoding")


def test_a_long_edit_of_repeated_crlf_lines_finds_its_place(tmp_path):
    before = {"f": b"a\r\n" * 300_000 + b"b\nc\r\n"}
    after = applied(tmp_path, before, plan(edit("f", "a\n" * 100_000 + "b\nc", "x\ny")))
    assert after == {"f": b"a\r\n" * 200_000 + b"x\r\ny\r\n"}
