"""Runs a command in this process, which is quicker than starting one."""

import json

from click.testing import CliRunner

from graphtape.cli import app


def command(*arguments, columns=160, input=None, exits=(0,)):
    """graphtape's own errors are raised, and not printed."""
    env = {"COLUMNS": str(columns)}
    done = CliRunner().invoke(app, arguments, input, env, catch_exceptions=False)
    assert done.exit_code in exits, done.output
    return done


def printed(*arguments, **options):
    return command(*arguments, **options).stdout


def answer(name, *arguments):
    return json.loads(printed(name, "--json", *arguments))
