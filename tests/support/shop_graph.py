"""One graph with a bit of everything, to compare a recording with what other formats make of it."""

from contextlib import suppress

from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt

from support.graphs import builder_of, thread
from support.models import Scripted, calls

ANSWER = "A widget costs three dollars and ships from the Leeds warehouse within two days."
QUESTION = {"prompt": "Order it?", "options": ["yes", "no"]}


class Shop(MessagesState):
    notes: str


class Catalogue(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        shipping = "Every widget ships from the Leeds warehouse within two days."
        return [
            Document(shipping, metadata={"id": "shipping", "score": 0.9}),
            Document(
                "Gadgets are sold out until spring.", metadata={"id": "gadgets", "score": 0.2}
            ),
        ]


@tool
def price(item: str, currency: str):
    """The price of an item."""
    return {"amount": 3}


def shop():
    model = Scripted(replies=[calls("price", item="widget", currency="usd"), ANSWER])
    prompt = ChatPromptTemplate([("system", "{notes}"), ("placeholder", "{messages}")])
    failures = [ConnectionError("try again")]

    def find(state):
        return {"notes": Catalogue().invoke("widget")[0].page_content}

    def think(state):
        return {"messages": [(prompt | model.bind_tools([price])).invoke(state)]}

    def stock(state):
        if state["depot"] == "north" and failures:
            raise failures.pop()
        return {}

    def ask(state):
        interrupt(QUESTION)
        return {"notes": "approved"}

    def order(state):
        raise ValueError("the card was declined")

    def to_depots(state):
        return [Send("stock", {"depot": depot}) for depot in ("north", "south")]

    builder = StateGraph(Shop)
    builder.add_node("research", builder_of(Shop, find=find).compile(name="researcher"))
    builder.add_node(stock, retry_policy=RetryPolicy(initial_interval=0.01, jitter=False))
    builder.add_node("tools", ToolNode([price]))
    builder.add_node(think).add_node(ask).add_node(order)
    builder.add_edge(START, "research").add_conditional_edges("research", to_depots, ["stock"])
    builder.add_edge("stock", "think").add_edge("tools", "think").add_edge("ask", "order")
    builder.add_conditional_edges("think", tools_condition, {"tools": "tools", "__end__": "ask"})
    return builder.compile(checkpointer=InMemorySaver(), name="shop")


def go_shopping():
    """Two runs: the first pauses, and the second goes on from there and fails."""
    graph, config = shop(), {**thread("visit-1"), "max_concurrency": 1}
    graph.invoke({"messages": [("user", "What does a widget cost?")]}, config)
    with suppress(ValueError):
        graph.invoke(Command(resume="yes"), config)
