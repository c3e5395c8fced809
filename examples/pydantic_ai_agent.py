"""A Pydantic AI agent whose refund needs approval. Its model is scripted, so it needs no key.

pip install pydantic-ai-slim
graphtape record -- python examples/pydantic_ai_agent.py
"""

from pydantic_ai import Agent, DeferredToolRequests, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

script = [
    ToolCallPart("find_order", {"number": "1042"}),
    ToolCallPart("find_order", {"number": "A-1042"}),
    ToolCallPart("refund", {"number": "A-1042", "euros": 39}),
    TextPart("I have refunded 39 euros for the kettle."),
]
support = Agent(
    FunctionModel(lambda messages, info: ModelResponse([script.pop(0)]), model_name="scripted"),
    instructions="You help the customers of a kitchen shop.",
    output_type=[str, DeferredToolRequests],
)


@support.tool_plain
def find_order(number: str) -> dict:
    """Looks an order up."""
    if not number.startswith("A-"):
        raise ModelRetry("Order numbers start with A-.")
    return {"item": "kettle", "euros": 39}


@support.tool_plain(requires_approval=True)
def refund(number: str, euros: int) -> str:
    """Pays an order back."""
    return "refunded"


paused = support.run_sync("The kettle of order 1042 leaks. Can I have my money back?")
approvals = paused.output.build_results(approve_all=True)
done = support.run_sync(message_history=paused.all_messages(), deferred_tool_results=approvals)
print(done.output)
