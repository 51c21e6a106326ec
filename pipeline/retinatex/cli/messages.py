"""Messages in the spelling of the command line: `folds=5` becomes --folds 5."""

import re
from typing import Any

import click

from retinatex.exceptions import InputError

_PARAMETER = re.compile(r"`(?P<name>\w+)(?:=(?P<value>[^`]*))?`")
_SIMPLE_STRING = re.compile(r"'([\w./:+-]+)'")


class Command(click.Command):
    """A command that reports invalid input and I/O errors as one message, with its own flags."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click exits quietly when the reader of standard output has gone.
        except Exception as error:
            from retinatex._core.text import redact_url
            from retinatex.io.paths import is_io_error

            if not (isinstance(error, InputError) or is_io_error(error)):
                raise
            message = redact_url(spell_as_flags(str(error))) or type(error).__name__
            raise click.ClickException(message) from None


def spell_as_flags(message: str) -> str:
    """Replace each parameter in backticks with its flag, if the running command has one."""
    parameters = click.get_current_context().command.params
    flags = {each.name: each.opts[0] for each in parameters if isinstance(each, click.Option)}

    def format_flag(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if name not in flags:
            return match[0]
        if value in (None, "True"):
            return flags[name]
        unquoted = _SIMPLE_STRING.fullmatch(value)
        return f"{flags[name]} {unquoted[1] if unquoted else value}"

    return _PARAMETER.sub(format_flag, message)
