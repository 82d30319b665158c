"""An agent loop on Surefoot's own conversations is killed twice. See scene.py."""

import scene

import surefoot


def ask_model(messages, tools):
    """Stands in for `client.messages.create(messages=messages, tools=tools, ...)`."""
    if call := scene.next_call(sum(message["role"] == "assistant" for message in messages)):
        id_, name, arguments = call
        block = {"type": "tool_use", "id": id_, "name": name, "input": arguments}
        return {"role": "assistant", "content": [block]}
    return {"role": "assistant", "content": "Done."}


def work(conversation):
    with conversation.resume() as run:
        for result in run.recovered:
            print(f"  recovered {result.tool}: {result.text}")
        if not run.history:
            run.add({"role": "user", "content": scene.TASK})
        while run.history[-1]["role"] != "assistant":
            run.add(ask_model(run.history, run.tools))
            run.call_tools()


def run(workspace):
    tools = [scene.send_email, *scene.file_tools(workspace)]
    conversation = workspace.conversation("release-7", tools=tools)
    try:
        work(conversation)
    except surefoot.OutcomeUnknown as unknown:
        scene.ask_a_person(workspace, {"id": unknown.id, "message": unknown.message})
        work(conversation)


if __name__ == "__main__":
    scene.play(run, compare=False)
