"""Plain checks on a run, each naming its span and evidence. docs/findings.md gives the rules."""
