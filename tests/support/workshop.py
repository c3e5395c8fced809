"""A tool-using agent and a retrieving one, whose every step a test chooses."""

from contextlib import suppress

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from support.graphs import builder_of
from support.models import Scripted, calls


@tool
def lookup(order: str) -> str:
    """Finds an order."""
    if order.startswith("lost"):
        raise KeyError(order)
    return f"{order} left the warehouse"


def helper(question, *orders, answer="done", model="gpt-4o-mini", checkpointer=None, **config):
    """Looks up each order in turn, and then answers. An exception is the run's, not the test's."""
    asked = [calls("lookup", f"call_{n}", order=order) for n, order in enumerate(orders)]
    scripted = Scripted(replies=[*asked, answer], model=model)
    graph = StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [scripted.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([lookup]))
    graph.add_edge(START, "think").add_edge("tools", "think")
    graph.add_conditional_edges("think", tools_condition)
    with suppress(KeyError, TimeoutError):
        graph.compile(checkpointer, name="helper").invoke({"messages": [question]}, config)


class Shelf(BaseRetriever):
    texts: list[str]

    def _get_relevant_documents(self, query, *, run_manager):
        return [
            Document(text, metadata={"id": f"d{n}", "score": 1 - n / 4, "source": f"{n}.md"})
            for n, text in enumerate(self.texts)
        ]


def librarian(question, *texts, answer):
    """Only the first text reaches the prompt."""

    def write(state):
        return {"value": Scripted(replies=[answer]).invoke(state["value"][0].page_content).text}

    nodes = {"find": lambda state: {"value": Shelf(texts=texts).invoke(question)}, "write": write}
    builder_of(**nodes).compile(name="librarian").invoke({"value": question})
