"""Full-text search: what is indexed, how it is matched, and what a hit shows."""
