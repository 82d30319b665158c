"""Each example is killed during a send and during an edit."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from harness.tracing import Traced
from integrations import hosts  # noqa: F401  (imports the frameworks once, for every fork)

EXAMPLES = Path(__file__).parents[2] / "examples/agents"


@pytest.mark.parametrize(
    "name", ["with_langchain", "with_pydantic_ai", "with_openai_agents", "own_loop"]
)
def test_it_ends_with_one_send_and_one_edit_and_only_with_surefoot(name, project, home):
    def example():
        sys.path.insert(0, str(EXAMPLES))
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    result = Traced(project.root, example, calls=()).finish()
    assert result.code == 0, result
    without, _, protected = result.out.partition("With Surefoot")
    assert (protected.count("killed"), protected.count("interrupted")) == (2, 1)
    assert protected.endswith("emails: 1, edits: 1\n")
    assert name == "own_loop" or re.search("emails: [23], edits: [23]", without)
    assert not home.exists()
