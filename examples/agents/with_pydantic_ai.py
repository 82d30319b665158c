"""A Pydantic AI agent is killed twice. It saves nothing by default, so it starts over.

See scene.py. Needs `pip install '/path/to/clone[pydantic-ai]'`.
"""

import scene
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from surefoot.integrations.pydantic_ai import SurefootCapability


def scripted_model(messages, info):
    results = [part for each in messages for part in each.parts if isinstance(part, ToolReturnPart)]
    if call := scene.next_call(len(results)):
        id_, name, arguments = call
        return ModelResponse([ToolCallPart(name, arguments, id_)])
    return ModelResponse([TextPart("Done.")])


def run(workspace):
    tools, capabilities = [scene.send_email, scene.edit_file], []
    if workspace:
        tools = [scene.send_email]
        capabilities = [SurefootCapability(workspace, tools=scene.file_tools(workspace))]

    agent = Agent(
        FunctionModel(scripted_model),
        tools=tools,
        capabilities=capabilities,
        output_type=[str, DeferredToolRequests],
    )
    result = agent.run_sync(scene.TASK, conversation_id="release-7")
    while isinstance(requests := result.output, DeferredToolRequests):
        for question in requests.metadata.values():
            scene.ask_a_person(workspace, question)
        answers = DeferredToolResults(approvals=dict.fromkeys(requests.metadata, True))
        result = agent.run_sync(
            message_history=result.all_messages(), deferred_tool_results=answers
        )


if __name__ == "__main__":
    scene.play(run)
