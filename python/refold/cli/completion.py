"""`refold completion`."""

import argparse
import functools
import re
from collections.abc import Callable, Iterator

_EXAMPLES = """examples:
  eval "$(refold completion bash)"        # in ~/.bashrc
  eval "$(refold completion zsh)"         # in ~/.zshrc, after compinit
  refold completion fish | source         # in ~/.config/fish/config.fish
"""


def register(
    add_parser: Callable[..., argparse.ArgumentParser], root: argparse.ArgumentParser
) -> None:
    parser = add_parser(
        "completion",
        help="print a script with which a shell completes commands",
        description="Print a script with which a shell completes refold's commands and options.",
        epilog=_EXAMPLES,
    )
    parser.set_defaults(run=functools.partial(_run, root))
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell")


def _run(root: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    import shtab

    paths = {"FILE": shtab.FILE, "PATH": shtab.FILE, "DIR": shtab.DIRECTORY}
    for action in _actions(root):
        if action.metavar in paths:
            vars(action)["complete"] = paths[action.metavar]
    script = shtab.complete(root, arguments.shell)
    # To fish, -s is for one letter, and -o for a word after one dash, such as -mapper.
    print(re.sub(r" -s (?=\w\w)", " -o ", script) if arguments.shell == "fish" else script)


def _actions(parser: argparse.ArgumentParser) -> Iterator[argparse.Action]:
    for action in parser._actions:
        yield action
        for below in action.choices.values() if isinstance(action.choices, dict) else ():
            yield from _actions(below)
