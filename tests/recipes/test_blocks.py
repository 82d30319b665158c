import pytest

from surefoot import Block

HOST = "import os\n\nrun()\n"
WITH = "import os\n# BEGIN surefoot [api/routes]\n%s# END surefoot [api/routes]\n\nrun()\n"


def routes(text):
    return [Block("app.py", "routes", text, after="import os")]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_block_is_injected_once_updated_and_pruned(project, ws, saved):
    project.lay({"app.py": saved(HOST)})
    ws.sync("api", {}, inject=routes("one"))
    assert project.tree()["app.py"] == saved(WITH % "one\n")
    assert ws.preview_sync("api", {}, inject=routes("one\n")) == b""
    project.lay({"app.py": saved(WITH % "one\n" + "mine()\n")})
    ws.sync("api", {}, inject=routes("two\nthree"))
    assert project.tree()["app.py"] == saved(WITH % "two\nthree\n" + "mine()\n")
    assert ws.sync("api", {}).metadata["code"] == "stale-output"
    ws.sync("api", {}, on_stale="prune")
    assert project.tree() == {"app.py": saved(HOST + "mine()\n")}


def test_an_edit_inside_a_block_is_not_overwritten_but_a_formatters_is(project, ws):
    project.lay({"app.py": HOST})
    ws.sync("api", {}, inject=routes("one"), after=["sed -i s/one/ONE/ app.py"])
    assert ws.preview_sync("api", {}, inject=routes("one")) == b""
    ws.sync("api", {"new": ""}, inject=routes("one"), after=["sed -i s/ONE/One/ app.py"])
    assert ws.sync("api", {}, inject=routes("two"), on_stale="prune").standing == "alive"
    project.lay({"app.py": WITH % "mine\n"})
    for inject in (routes("two"), routes("three"), []):
        receipt = ws.sync("api", {}, inject=inject, on_stale="prune")
        assert (receipt.metadata["code"], receipt.metadata["path"]) == (
            "hand-edited",
            "app.py#routes",
        )


def test_recipes_share_a_host_but_never_one_that_is_generated(project, ws):
    project.lay({"page.html": "<p>"})
    for recipe in ("a", "b"):
        ws.sync(
            recipe, {recipe: ""}, inject=[Block("page.html", "x", recipe, comment="<!-- {} -->")]
        )
    block = "<!-- BEGIN surefoot [{0}/x] -->\n{0}\n<!-- END surefoot [{0}/x] -->\n".format
    assert project.tree()["page.html"] == f"<p>\n{block('a')}{block('b')}"
    for generated, inject in (({"page.html": ""}, []), ({}, [Block("a", "x", "")])):
        receipt = ws.sync("c", generated, inject=inject, on_edit="overwrite")
        assert receipt.metadata["code"] == "owned-by-another"


@pytest.mark.parametrize(
    ("host", "code"),
    [
        (None, "missing"),
        ("no anchor\n", "no-match"),
        (HOST * 2, "several-matches"),
        (WITH.partition("%s")[0], "bad-block"),
        (WITH.replace("# BEGIN", "mine() # BEGIN"), "bad-block"),
        (WITH * 2, "bad-block"),
        (HOST.encode("utf-16"), "encoding"),
        ("import os  # caf\xe9\n".encode("latin-1"), "encoding"),
    ],
)
def test_a_host_that_does_not_fit_is_refused(project, ws, host, code):
    project.lay({"app.py": host} if host else {})
    assert ws.sync("api", {}, inject=routes("é")).metadata["code"] == code
