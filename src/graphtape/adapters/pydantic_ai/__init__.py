"""Records Pydantic AI, through a capability that joins every run."""
