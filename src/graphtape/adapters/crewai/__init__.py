"""Records CrewAI, through its event bus."""
