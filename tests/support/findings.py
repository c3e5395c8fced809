"""Agents that loop over tools, and what the checks make of them."""

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import graphtape
from support.models import Scripted, calls

ASK = {"messages": [("user", "Where is my order?")]}


def tool_agent(replies, tools, checkpointer=None, **tool_options):
    model = Scripted(replies=[*replies, "That is all I could find."]).bind_tools(tools)
    builder = StateGraph(MessagesState)
    builder.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode(tools, **tool_options))
    builder.add_edge(START, "think").add_edge("tools", "think")
    builder.add_conditional_edges("think", tools_condition)
    return builder.compile(name="helper", checkpointer=checkpointer)


def asking(*requests):
    """A reply for each `(tool, arguments)`."""
    return [calls(name, f"call_{n}", **given) for n, (name, given) in enumerate(requests)]


def kinds(run="last"):
    return [finding.kind for finding in graphtape.load(run).findings]


def only(kind):
    """The newest run's one finding, and the span that it names."""
    run = graphtape.load("last")
    [finding] = run.findings
    assert finding.kind == kind
    return finding, next(span for span in run.spans if span.id == finding.span_id)
