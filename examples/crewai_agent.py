"""A CrewAI flow around a crew of two. Its model is scripted, so it needs no key.

pip install crewai
graphtape record -- python examples/crewai_agent.py
"""

import os

# CrewAI reads these when it is imported.
os.environ.setdefault("CREWAI_DISABLE_TELEMETRY", "true")
os.environ.setdefault("CREWAI_DISABLE_VERSION_CHECK", "true")
os.environ.setdefault("CREWAI_TRACING_ENABLED", "false")

from crewai import Agent, BaseLLM, Crew, Flow, Task
from crewai.flow import listen, start
from crewai.tools import tool

script = [
    'Thought: I need the order.\nAction: find_order\nAction Input: {"number": "A-1042"}',
    "Final Answer: The kettle was shipped on Monday.",
    "Final Answer: Your kettle left us on Monday.",
]


class Scripted(BaseLLM):
    def call(self, messages, *args, **kwargs):
        return script.pop(0)


@tool("find_order")
def find_order(number: str) -> str:
    """Looks an order up."""
    return "kettle, shipped on Monday"


def support_crew():
    llm = Scripted(model="scripted")
    clerk = Agent(role="clerk", goal="Find facts", backstory="Exact.", llm=llm, tools=[find_order])
    writer = Agent(role="writer", goal="Reply kindly", backstory="Warm.", llm=llm)
    tasks = [
        Task(name="research", description="{question}", expected_output="Facts", agent=clerk),
        Task(name="reply", description="Write a reply.", expected_output="A line", agent=writer),
    ]
    return Crew(name="support", agents=[clerk, writer], tasks=tasks)


class Inbox(Flow):
    @start()
    def draft(self):
        self.state["draft"] = support_crew().kickoff({"question": self.state["question"]}).raw

    @listen(draft)
    def sign(self):
        return f"{self.state['draft']} Kind regards, the shop."


print(Inbox().kickoff({"question": "Where is order A-1042?"}))
