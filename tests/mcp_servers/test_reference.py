"""The npm reference server and ours get the same calls, on the same files at the same paths."""

import os
import re
import shutil

import pytest
from mcp_servers.clients import connect, reference, text
from project import Project, wait_for

FILES = {
    "a/f.txt": "one\ntwo\nthree\n",
    "a/open.txt": "one\ntwo",
    "a/crlf.txt": "a\r\nb\r\nc\r\n",
    "a/.hidden.txt": "",
    "a/_under": "\ufeffx",
    "a/Z.PNG": b"\x89PNG" * 288,
    "a/é 1.mp3": "x",
    "a/latin": b"caf\xe9\nx\n",
    "a/long": "".join(f"line {number}\n" for number in range(40)),
    "a/sub/g.py": "def f():\n    if x:\n        y()\n",
    "a/sub/deep/h.py": "```\nx\n",
    "b/other.txt": "b",
    "outside/secret": "s",
}
LINKS = {"a/to-sub": "sub", "a/to-f": "f.txt", "a/nowhere": "none", "a/sub/out": "../../outside"}


def edit(path, *pairs, **more):
    edits = [{"oldText": old, "newText": new} for old, new in pairs]
    return "edit_file", {"path": path, "edits": edits, **more}


def move(source, destination):
    return "move_file", {"source": source, "destination": destination}


def search(pattern, *excluded):
    return "search_files", {"path": ".", "pattern": pattern, "excludePatterns": list(excluded)}


READ = ["f.txt", "latin", "_under", "to-f", "../b/other.txt", "sub/../f.txt", "other.txt", "sub"]
PATTERNS = ["*.txt", "**/*.py", "g.py", "**/*.{py,PNG}", "sub/**", "**", "[fo]*", "[^fo]*", "sub/"]
EXCLUDED = ["deep", "*.py", "deep/*", "**/*.py", "h.py", "deep/**", "deep/", "**/deep/**"]
SAME = [
    ("list_allowed_directories", {}),
    *(
        ("read_text_file", {"path": path})
        for path in [*READ, "sub/out/secret", "../outside/secret"]
    ),
    *(
        ("read_file", {"path": path, "head": count})
        for path in ("f.txt", "open.txt", "crlf.txt", ".hidden.txt")
        for count in (0, 1, 1.5, 9)
    ),
    *(("read_file", {"path": "open.txt", "tail": count}) for count in (1, 2, 9)),
    ("read_file", {"path": "f.txt", "tail": 9, "unknown": 1}),
    ("read_file", {"path": "f.txt", "head": 1, "tail": 1}),
    ("read_file", {}),
    ("no_such_tool", {}),
    *(("read_media_file", {"path": path}) for path in ("Z.PNG", "é 1.mp3", "latin", "none")),
    *(("read_multiple_files", {"paths": paths}) for paths in (["f.txt", "none", "latin"], [])),
    *(("list_directory", {"path": path}) for path in (".", "empty", "to-sub", "f.txt", "..")),
    *(("list_directory_with_sizes", {"path": path}) for path in (".", "empty")),
    ("list_directory_with_sizes", {"path": ".", "sortBy": "size"}),
    *(("directory_tree", {"path": path}) for path in (".", "empty", "none")),
    *(("directory_tree", {"path": "sub", "excludePatterns": [each]}) for each in EXCLUDED),
    *map(search, [*PATTERNS, "!*.txt", "?.txt", "**/**/h.py", "{sub/{g,x},f}.*"]),
    *(search("**/*.py", each) for each in [*EXCLUDED, "sub", "**/deep"]),
    *(("get_file_info", {"path": path}) for path in ("f.txt", "to-sub", "none")),
    edit("long", ("line 5\n", "X\n"), ("line 14\n", "Y\nY\n"), ("line 24\n", "")),
    edit("long", ("line 39\n", "end"), ("line 0\n", ""), dryRun=True),
    edit("to-f", ("one\ntwo\nthree\n", ""), dryRun=True),
    edit("crlf.txt", ("a\nb", "a\nB"), dryRun=True),
    edit("f.txt", ("two", "$& $$"), ("$&", "é")),
    edit("f.txt", ("one", "1"), ("absent", "x")),
    edit("f.txt", ("one", "one")),
    edit("f.txt", ("absent", "absent")),
    edit("f.txt"),
    edit("open.txt", ("two", "2")),
    edit("sub/deep/h.py", ("x", "y")),
    edit("none", ("x", "y")),
    *(
        ("write_file", {"path": path, "content": "né\r\nw"})
        for path in ("new.txt", "new.txt", "to-f", "sub", "sub/out/new", "../b/new")
    ),
    *(("create_directory", {"path": path}) for path in ("d", "d", "x/y/z", "f.txt", ".", "../c")),
    move("new.txt", "d/moved.txt"),
    move("d/moved.txt", "f.txt"),
    move("none", "some"),
    move("open.txt", "../outside/open.txt"),
    move("open.txt", "../b/open.txt"),
    move("sub", "sub/deep/inner"),
    move("sub", "d/sub"),
    move("x", "w"),
    ("directory_tree", {"path": "."}),
]
# Each call, the file that it is about, and what it comes to there and here. See docs/mcp.md.
DIFFERENT = [
    (("read_text_file", {"path": "f.txt", "tail": 1}), None, "", "three\n"),
    (("read_text_file", {"path": "crlf.txt", "tail": 9}), None, "a\nb\nc\n", "a\r\nb\r\nc\r\n"),
    (edit("crlf.txt", ("b", "B")), "a/crlf.txt", "a\nB\nc\n", "a\r\nB\r\nc\r\n"),
    (edit("latin", ("x", "y")), "a/latin", "caf\ufffd\ny\n", "caf\udce9\ny\n"),
    (edit("f.txt", ("t", "T")), "a/f.txt", "one\nTwo\nthree\n", FILES["a/f.txt"]),
    (edit("open.txt", ("", "!")), "a/open.txt", "!one\ntwo", "one\ntwo"),
    (
        edit("sub/g.py", ("if x:\n    y()", "if x:\n    z()")),
        "a/sub/g.py",
        "def f():\n    if x:\n    z()\n",
        FILES["a/sub/g.py"],
    ),
    (move("to-f", "g"), "a/to-f", "-> f.txt", None),
    (("write_file", {"path": "p/q", "content": "x"}), "a/p/q", None, "x"),
]


@pytest.fixture(scope="module")
def theirs():
    if (command := reference()) is None:
        pytest.skip("needs npm")
    with connect(*command, with_roots=True) as connection:
        yield connection


def lay_afresh(server, project):
    shutil.rmtree(project.root)
    Project(project.root).lay(FILES)
    (project / "a/empty").mkdir()
    for path, target in LINKS.items():
        os.symlink(target, project / path)
    follow(server, project / "a", project / "b", project / "missing")


def follow(server, *roots):
    """The reference takes new roots in the background."""
    server.change_roots(*roots)
    wait_for(lambda: str(roots[0]) in server.succeed("list_allowed_directories"))


def tree_of(project):
    return {path: held for path, held in project.tree().items() if ".surefoot" not in path}


def comparable(result):
    """Without the wording of errors, or the digits and names in a date."""
    if result.is_error:
        return "error"
    whole = result.model_dump_json(include={"content", "structured_content"})
    whole = re.sub(r"\w{3} \w{3} \d\d \d{4} \d\d:\d\d:\d\d GMT", "DATE", whole)
    return re.sub(r"Error - .*?\\n---", "Error", whole)


def test_one_sequence_gives_the_same_results_and_files(theirs, file_server, project):
    runs = []
    for server in (theirs, file_server):
        lay_afresh(server, project)
        results = [comparable(server.call(name, **arguments)) for name, arguments in SAME]
        runs.append((results, tree_of(project)))
    (expected, expected_tree), (found, tree) = runs
    assert [row for row in zip(SAME, expected, found, strict=True) if row[1] != row[2]] == []
    assert tree == expected_tree
    assert expected.count("error") < len(SAME) / 4


def test_the_listed_differences_are_real(theirs, file_server, project):
    for column, server in enumerate((theirs, file_server)):
        lay_afresh(server, project)
        for (name, arguments), path, *wanted in DIFFERENT:
            result = server.call(name, **arguments)
            assert (tree_of(project).get(path) if path else text(result)) == wanted[column]


def test_the_fourteen_tools_are_declared_alike(theirs, file_server):
    def bare(node):
        if not isinstance(node, dict):
            return node
        dropped = ("description", "$schema", "minimum")
        return {
            key: bare(value)
            for key, value in node.items()
            if key not in dropped and (key, value) != ("required", [])
        }

    ours = {tool.name: tool for tool in file_server.ask("list_tools").tools}
    tools = theirs.ask("list_tools").tools
    assert len(tools) == 14
    for tool in tools:
        own = ours[tool.name]
        assert (own.title, own.annotations) == (tool.title, tool.annotations)
        assert bare(own.input_schema) == bare(tool.input_schema)
        if tool.name != "read_media_file":
            assert bare(own.output_schema) == bare(tool.output_schema)
