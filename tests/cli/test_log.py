import time

import pytest

import surefoot

pytestmark = pytest.mark.contract

LINT, TESTS = "test ! -e lint", "test ! -e src/bad"


@pytest.fixture
def history(project, ws):
    def attempt(path):
        return ws.apply([surefoot.Write(path, "")], checks=[LINT, TESTS])

    receipts = [attempt(path) for path in ("src/a", "src/bad", "lint", "src/bad")]
    receipts.append(ws.apply([surefoot.Edit("src/a", "absent", "x")]))
    return [*receipts, ws.sync("api", {"gen/x": ""})]


def test_filters_combine(project, ws, history):
    def listed(*flags, cwd="."):
        receipts = project.run("log", "--json", *flags, cwd=cwd).json["receipts"]
        ids = [each.id for each in history]
        return sorted(ids.index(each["receipt"]["id"]) for each in receipts)

    assert listed("--path", "src/") == listed("--path", ".", cwd="src") == [0, 1, 3, 4]
    assert listed("--path", "src", "--standing", "compensated", "-n", "1") == [3]
    assert listed("--recipe", "api") == listed("--path", project / "gen/x") == [5]
    assert listed("--since", history[1].finished_at, "--until", history[3].finished_at) == [1, 2]
    assert ws.log(since=time.time()) == [] and len(ws.log(None, until=time.time())) == 7
    assert project.run("log", "--standing", "fine").code == 2


def test_a_conversation_has_its_runs_actions_and_changes(ws):
    def greet() -> str:
        return "hello"

    calls = [("greet", {}), ("write_file", {"path": "a", "content": ""})]
    blocks = [
        {"type": "tool_use", "id": name, "name": name, "input": given} for name, given in calls
    ]
    for name in ("first", "second"):
        with ws.conversation(name, tools=[greet, *ws.file_tools()]).resume() as run:
            run.add({"role": "user", "content": "go"})
            run.add({"role": "assistant", "content": blocks})
            run.call_tools()
    found = ws.log(conversation="first")
    assert [each.operation for each in found] == ["conversation", "apply", "action"]


def test_stats_say_what_keeps_failing_and_at_which_check(project, ws, history):
    stats = project.run("log", "--stats", "--json").json
    assert stats["standings"] == {"alive": 3, "compensated": 3, "refused": 1}
    assert [
        (f["cause"], f["what"], f["failed"], f["of"], f["paths"]) for f in stats["failures"]
    ] == [
        ("check", TESTS, 2, 3, {"src/bad": 2}),
        ("no-match", "apply", 1, 5, {"src/a": 1}),
        ("check", LINT, 1, 4, {"lint": 1}),
    ]
    assert stats["failures"][0]["last"] == history[3].id
    assert f"2 of 3      check: {TESTS}" in project.run("log", "--stats").out
    assert ws.stats(recipe="api") == surefoot.Stats(1, {"alive": 1}, [])
