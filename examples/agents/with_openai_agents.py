"""An OpenAI Agents agent is killed twice. It saves nothing by default, so it starts over.

See scene.py. Needs `pip install '/path/to/clone[openai-agents]'`.
"""

import json

import scene
from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage, function_tool
from agents.testing import assistant_message, function_call

from surefoot.integrations.openai_agents import protect


class ScriptedModel(Model):
    async def get_response(self, system_instructions, input, *args, **options):
        output = assistant_message("Done.")
        if call := scene.next_call(sum(i.get("type") == "function_call_output" for i in input)):
            id_, name, arguments = call
            output = function_call(name, arguments, call_id=id_)
        return ModelResponse([output], Usage(), None)

    def stream_response(self, *args, **options):
        raise NotImplementedError


def run(workspace):
    agent = Agent("assistant", model=ScriptedModel(), tools=[function_tool(scene.send_email)])
    if workspace:
        protect(agent, workspace, tools=scene.file_tools(workspace))
    else:
        agent.tools.append(function_tool(scene.edit_file))

    config = RunConfig(group_id="release-7")
    result = Runner.run_sync(agent, scene.TASK, run_config=config)
    while result.interruptions:
        state = result.to_state()
        for interruption in result.interruptions:
            scene.ask_a_person(workspace, json.loads(interruption.arguments))
            state.approve(interruption)
        result = Runner.run_sync(agent, state, run_config=config)


if __name__ == "__main__":
    scene.play(run)
