"""A LangChain agent with a SQLite checkpointer is killed twice. See scene.py.

Needs `pip install '/path/to/clone[langchain]' langgraph-checkpoint-sqlite`.
"""

import scene
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from surefoot.integrations.langchain import SurefootMiddleware


class ScriptedModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        message = AIMessage("Done.")
        if call := scene.next_call(sum(isinstance(each, ToolMessage) for each in messages)):
            id_, name, arguments = call
            message = AIMessage("", tool_calls=[{"id": id_, "name": name, "args": arguments}])
        return ChatResult(generations=[ChatGeneration(message=message)])


def run(workspace):
    tools, middleware = [scene.send_email, scene.edit_file], []
    if workspace:
        tools = [scene.send_email]
        middleware = [SurefootMiddleware(workspace, tools=scene.file_tools(workspace))]

    with SqliteSaver.from_conn_string("../checkpoints.db") as saver:
        agent = create_agent(ScriptedModel(), tools, middleware=middleware, checkpointer=saver)
        config = {"configurable": {"thread_id": "release-7"}}
        started = saver.get_tuple(config) is not None
        result = agent.invoke(None if started else {"messages": [scene.TASK]}, config)
        while interrupts := result.get("__interrupt__"):
            scene.ask_a_person(workspace, interrupts[0].value)
            result = agent.invoke(Command(resume=True), config)


if __name__ == "__main__":
    scene.play(run)
