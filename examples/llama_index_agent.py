"""A LlamaIndex agent that searches a manual. Its model is scripted, so it needs no key.

pip install llama-index-core
graphtape record -- python examples/llama_index_agent.py
"""

import asyncio

from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.llms import CompletionResponse, MockLLM
from llama_index.core.llms.callbacks import llm_completion_callback
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.schema import TextNode
from llama_index.core.tools import RetrieverTool

MANUAL = {
    "kettle": "Descale the kettle every month with white vinegar and warm water.",
    "toaster": "Empty the crumb tray of the toaster once a week to prevent smoke.",
    "oven": "The oven cleans itself in about three hours at the highest setting.",
}
script = [
    'Thought: The manual will know.\nAction: manual\nAction Input: {"input": "clean a kettle"}',
    "Thought: I can answer.\nAnswer: Descale the kettle every month with white vinegar.",
]


class Scripted(MockLLM):
    @llm_completion_callback()
    def complete(self, prompt, formatted=False, **kwargs):
        return CompletionResponse(text=script.pop(0))


class Keywords(MockEmbedding):
    def _get_text_embedding(self, text):
        return [1.0, *(2.0 * (word in text) for word in MANUAL)]

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


async def main():
    pages = [TextNode(id_=name, text=text) for name, text in MANUAL.items()]
    index = VectorStoreIndex(pages, embed_model=Keywords(embed_dim=4))
    manual = RetrieverTool.from_defaults(
        index.as_retriever(similarity_top_k=3),
        node_postprocessors=[SimilarityPostprocessor(similarity_cutoff=0.5)],
        name="manual",
    )
    support = ReActAgent(name="support", llm=Scripted(), tools=[manual], streaming=False)
    print(await support.run("My kettle is full of limescale. What do I do?"))


asyncio.run(main())
