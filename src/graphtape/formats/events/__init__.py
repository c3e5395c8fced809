"""Flat JSON Lines, with one line for each thing that an agent did."""
