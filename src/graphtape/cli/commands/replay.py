from typing import TYPE_CHECKING, Annotated

import typer

from graphtape.cli.options import RunArgument
from graphtape.errors import UsageError

if TYPE_CHECKING:
    from graphtape.analysis.run import Run
    from graphtape.cli.rerun import Outcome

DIVERGED = 3


def replay(
    run: RunArgument,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    fork: Annotated[
        str | None,
        typer.Option("--from", metavar="NODE", help="Run live from here. NODE@2 is a later visit."),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="M", help="The model for the live part, or provider:model."),
    ] = None,
    verify: Annotated[
        str | None, typer.Option(metavar="CMD", help="A shell command that judges each attempt.")
    ] = None,
    live: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="Run this tool for real.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="HOST[:PORT]", help="Let connections to it through.")
    ] = None,
    graph: Annotated[
        str | None,
        typer.Option(metavar="FILE:NAME", help="Call this graph with the recorded input."),
    ] = None,
) -> None:
    """Run a recorded program again, offline, with its calls answered from the recording."""
    from graphtape.cli import rerun
    from graphtape.cli.child import exit_like
    from graphtape.cli.render.attempts import Attempt, attempts_table
    from graphtape.cli.render.terminal import print_lines
    from graphtape.formats.tape import plain_tape
    from graphtape.replaying.plan import Plan
    from graphtape.replaying.source import Source
    from graphtape.store.reading import open_store

    store = open_store()
    chosen = store.run(run)
    Plan(required=[chosen.id], target=chosen.id).check_content(Source(plain_tape(store, chosen)))
    if verify is not None and not verify.strip():
        raise UsageError("--verify needs a command")
    program = rerun.program_for(store, chosen, command or [], graph)
    tape = plain_tape(store, *program.offered)
    source = Source(tape)
    attempts = []
    models: list[str | None] = [*model] if model else [None]
    for each in models:
        plan = Plan(
            required=[other.id for other in program.required],
            target=chosen.id,
            fork=fork,
            model=each,
            live=live or [],
            allow_hosts=allow_host or [],
        )
        plan.check(source)
        outcome = rerun.rerun(store, program, tape, source, plan)
        made = next((new for new in outcome.runs if new.replays == chosen.id), None)
        _tell(outcome, chosen, made, fork)
        if outcome.code < 0:
            exit_like(outcome.code)
        attempts.append(Attempt(each, _verdict(outcome, made, verify, each), outcome, made))
    if len(attempts) == 1 and verify is None:
        raise typer.Exit(DIVERGED if outcome.report.diverged else outcome.code)
    print_lines(attempts_table(attempts))
    verdicts = {attempt.verdict for attempt in attempts}
    raise typer.Exit(DIVERGED if "diverged" in verdicts else 0 if verdicts & {"pass", "ok"} else 1)


def _tell(outcome: "Outcome", recorded: "Run", made: "Run | None", fork: str | None) -> None:
    from graphtape.analysis.run_diff import same_result
    from graphtape.cli.render.figures import counted
    from graphtape.cli.render.terminal import say

    for line in outcome.report.lines():
        say(line)
    served = f"{counted(outcome.report.served, 'call')} served"
    if outcome.report.diverged or made is None:
        say(f"the replay of run {recorded.id[:8]} diverged ({served})")
        return
    did = "replayed" if fork is None else "forked"
    result = "the same result" if same_result(recorded, made) else "a different result"
    see = f"graphtape diff {recorded.id[:8]} {made.id[:8]}"
    say(f"{did} run {recorded.id[:8]} with {result} ({made.status}, {served}). See: {see}")


def _verdict(outcome: "Outcome", made: "Run | None", verify: str | None, model: str | None) -> str:
    import os
    import subprocess
    import sys

    from graphtape.record.settings import settings

    if outcome.report.diverged or made is None:
        return "diverged"
    if outcome.code != 0:
        return "error"
    if verify is None:
        return "ok"
    about = {
        "GRAPHTAPE_DIR": settings.directory(),
        "GRAPHTAPE_RUN": made.id,
        "GRAPHTAPE_MODEL": model or "",
    }
    answer = (made.answer or "").encode(errors="replace")
    environment = {**os.environ, **about}
    done = subprocess.run(verify, shell=True, env=environment, input=answer, stdout=sys.stderr)
    return "pass" if done.returncode == 0 else "fail"
