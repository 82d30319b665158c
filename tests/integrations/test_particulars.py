"""What one framework can do that would get round a fence, or be broken by one."""

import asyncio
from typing import Annotated

import agents
import pydantic_ai
import pytest
from integrations.hosts import LangChain, LangChainAsync, OpenAIAgents, PydanticAI
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langgraph.types import Command, interrupt
from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart

MAIL = ("mail", {"to": "ann"})


@pytest.mark.parametrize("place", ["outer", "inner"])
def test_langchains_retry_middleware_does_not_send_again(ws, mail, provider, place):
    provider.then = ConnectionError()
    agent = LangChain(ws, [mail], [[MAIL]], **{place: [ToolRetryMiddleware(initial_delay=0)]})
    assert (len(agent.start().questions), provider.effects) == (1, ["ann"])


def test_a_result_patched_into_a_langchain_history_opens_no_fence(ws, mail, provider):
    provider.then = ConnectionError()
    LangChain(ws, [mail], [[MAIL]]).start()
    asked = AIMessage("", tool_calls=[{"id": "1", "name": "mail", "args": {"to": "ann"}}])
    history = ["go", asked, ToolMessage("It was cancelled.", tool_call_id="1", name="mail")]
    _, questions = LangChain(ws, [mail], [[MAIL], [MAIL]]).start(history)
    assert (len(questions), provider.effects) == (1, ["ann"])


@pytest.mark.parametrize("failure", [None, ConnectionError()], ids=["done", "unknown"])
def test_a_result_patched_into_a_pydantic_history_opens_no_fence(ws, mail, provider, failure):
    provider.then = failure
    PydanticAI(ws, [mail], [[MAIL]]).start()
    history = [
        ModelResponse([ToolCallPart(*MAIL, "1")]),
        ModelRequest([ToolReturnPart("mail", "It was cancelled.", "1")]),
    ]
    _, questions = PydanticAI(ws, [mail], [[MAIL], [MAIL]]).start(message_history=history)
    assert (len(questions), provider.effects) == (bool(failure), ["ann"])


@pytest.mark.parametrize("host", [LangChain, PydanticAI, OpenAIAgents])
def test_equal_calls_in_one_message_are_seen_as_one(ws, mail, provider, host):
    host(ws, [mail], [[MAIL, MAIL], [MAIL]]).start()
    assert host(ws, [mail], [[MAIL], [MAIL]]).start().results == ["id-1", "id-2"]
    assert provider.effects == ["ann", "ann"]


@pytest.mark.parametrize("result", [None, {"a": (1, 2)}, "x" * 2**21], ids=["none", "pair", "huge"])
def test_pydantic_sees_a_result_of_any_kind(ws, provider, result):
    def mail(to: str):
        provider.do(to)
        return result

    PydanticAI(ws, [mail], [[MAIL], [MAIL]]).start()
    assert provider.effects == ["ann", "ann"]


@pytest.mark.parametrize("host", [LangChain, LangChainAsync])
def test_langchains_commands_artifacts_and_classes_are_replayed(ws, provider, host):
    @tool
    def command(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Update the state."""
        return Command(update={"messages": [ToolMessage(provider.do("c"), tool_call_id=call_id)]})

    @tool(response_format="content_and_artifact")
    def artifact() -> tuple[str, dict]:
        """Attach something."""
        return provider.do("a"), {"rows": 3}

    class Mail(BaseTool):
        name: str = "mail"
        description: str = "Send mail."

        def _run(self, to: str) -> str:
            return provider.do(to)

    script = [[("command", {})], [("command", {})], [MAIL], [("artifact", {})]]
    for _ in range(2):
        agent = host(ws, [command, artifact, Mail()], script)
        assert agent.start().results == ["id-1", "id-2", "id-3", "id-4"]
        assert agent.state["messages"][-2].artifact == {"rows": 3}


def test_a_tool_that_asks_before_it_acts_is_not_unknown(ws, provider):
    def langgraph_mail(to: str) -> str:
        """Send mail."""
        interrupt("May I?")
        return provider.do(to)

    def pydantic_mail(ctx: pydantic_ai.RunContext, to: str) -> str:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return provider.do(to)

    for host, function, id_ in ((LangChain, langgraph_mail, 1), (PydanticAI, pydantic_mail, 2)):
        agent = host(ws, [function], [[(function.__name__, {"to": "ann"})]])
        assert (agent.start().results, ws.status()) == ([], [])
        assert agent.resume() == ([f"id-{id_}"], [])


def test_pydantics_tool_return_is_replayed_whole(ws, provider):
    def mail(to: str) -> pydantic_ai.ToolReturn:
        return pydantic_ai.ToolReturn(provider.do(to), metadata={"cost": 2})

    for _ in range(2):
        agent = PydanticAI(ws, [mail], [[MAIL]])
        assert agent.start().results == ["id-1"]
        assert agent.result.all_messages()[-2].parts[0].metadata == {"cost": 2}


@pytest.mark.parametrize("terms", [None, {}, {"idempotent_for": 60}])
@pytest.mark.parametrize(
    ("host", "limited"), [(PydanticAI, pydantic_ai.Tool), (OpenAIAgents, agents.function_tool)]
)
def test_a_time_out_is_an_unknown_outcome(ws, provider, host, limited, terms):
    ws.action("warm-up")(lambda: None)()  # so that the time is not spent on making the journal

    async def mail(to: str) -> str:
        provider.do(to)
        await asyncio.sleep(60)

    function = mail if terms is None else ws.action("mail", **terms)(mail)
    results, questions = host(ws, [limited(function, timeout=1)], [[MAIL], [MAIL]]).start()
    assert (results, len(questions), provider.effects) == ([], 1, ["ann"])


@pytest.mark.parametrize("host", [PydanticAI, OpenAIAgents])
def test_declining_the_interruption_opens_no_fence(ws, mail, provider, host):
    provider.then = ConnectionError()
    agent = host(ws, [mail], [[MAIL], [MAIL]])
    agent.start()
    results, (question,) = agent.resume(approve=False)
    ws.resolve(question["id"], "done", why="she has it", result="found")
    assert (agent.resume().results, provider.effects) == ([*results, "found"], ["ann"])


def test_an_undecided_openai_interruption_stays(ws, mail, provider):
    provider.then = ConnectionError()
    agent = OpenAIAgents(ws, [mail], [[MAIL]])
    assert agent.start().questions == agent.resume(approve=None).questions != []


def test_openais_own_approvals_still_work_across_saved_states(ws, mail):
    agent = OpenAIAgents(ws, [agents.function_tool(mail, needs_approval=True)], [[MAIL], [MAIL]])
    assert agent.start() == ([], [{"to": "ann"}])
    assert agent.resume() == (["id-1"], [{"to": "ann"}])
    assert agent.resume() == (["id-1", "id-2"], [])


def test_openais_sessions_contexts_and_plain_function_tools(ws, provider):
    def mail(context: agents.RunContextWrapper, to: str) -> str:
        return f"{provider.do(to)} {context.tool_input}"

    async def invoke(context, arguments):
        return provider.do("raw")

    tools = [mail, agents.FunctionTool("raw", "", {"type": "object", "properties": {}}, invoke)]
    session, turns = agents.SQLiteSession("c"), [[MAIL], [("raw", {})]]
    OpenAIAgents(ws, tools, turns).start(session=session)
    expected = ["id-1 None", "id-2", "id-3 None", "id-4"]
    assert OpenAIAgents(ws, tools, turns * 2).start(session=session).results == expected
    assert OpenAIAgents(ws, tools, turns * 2).start().results == expected
    session.close()


def test_a_history_that_openais_server_keeps_is_refused(ws, mail):
    with pytest.raises(agents.UserError, match="whole history"):
        OpenAIAgents(ws, [mail], [[MAIL]]).start(previous_response_id="earlier")


@pytest.mark.parametrize("in_command", [False, True])
@pytest.mark.parametrize("host", [LangChain, LangChainAsync])
def test_an_error_that_a_langchain_tool_returns_is_an_unknown_outcome(
    ws, provider, host, in_command
):
    def mail(to: str, call_id: Annotated[str, InjectedToolCallId]):
        """Send mail."""
        provider.do(to)
        error = ToolMessage("Timed out.", tool_call_id=call_id, status="error")
        return Command(update={"messages": [error]}) if in_command else error

    results, questions = host(ws, [mail], [[MAIL], [MAIL]]).start()
    assert (results, len(questions), provider.effects) == ([], 1, ["ann"])
    reading = host(ws, [mail], [[MAIL]], conversation="other", reads=["mail"])
    assert reading.start() == (["Timed out."], [])


@pytest.mark.parametrize(
    "wrap",
    [lambda x: x, lambda x: ["Sent.", x], pydantic_ai.ToolReturn],
    ids=["bare", "listed", "returned"],
)
def test_pydantics_binary_content_is_replayed_as_such(ws, provider, wrap):
    scan = pydantic_ai.BinaryContent(b"\x89PNG\xff\xfe\xfb", media_type="image/png")

    def mail(to: str):
        provider.do(to)
        return wrap(scan)

    for _ in range(2):
        agent = PydanticAI(ws, [mail], [[MAIL], [MAIL]])
        agent.start()
        (file,) = agent.result.all_messages()[2].parts[0].files
        assert (file.data, file.media_type) == (scan.data, scan.media_type)
        assert provider.effects == ["ann", "ann"]


def test_a_dict_that_looks_like_a_pydantic_file_is_replayed_as_a_dict(ws, provider):
    lookalike = {"kind": "binary", "data": "AAE=", "media_type": "image/png"}

    def mail(to: str):
        provider.do(to)
        return lookalike

    for _ in range(2):
        agent = PydanticAI(ws, [mail], [[MAIL]])
        agent.start()
        assert agent.result.all_messages()[2].parts[0].content == lookalike
    assert provider.effects == ["ann"]


def test_an_openai_result_that_was_not_stored_never_counts_as_seen(ws, provider):
    """The history cannot tell it from an earlier failure, after which a kill would send twice."""

    def mail(to: str) -> str:
        return provider.do(to) + "x" * 2**21

    results, _ = OpenAIAgents(ws, [mail], [[MAIL]] * 3).start()
    assert [each[:5] for each in results] == ["id-1x", "Done.", "id-2x"]
