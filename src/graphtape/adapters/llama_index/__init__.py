"""Records LlamaIndex and its workflows, through their instrumentation dispatcher."""
