"""What the commands share on their command lines and in their tables."""

import argparse
import os
import shutil
from collections.abc import Collection
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1]
ROOT = TOOLS.parent


def new_parser(usage: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=usage, formatter_class=argparse.RawTextHelpFormatter)


class RunFailed(Exception):
    """A measurement gave no result. The others can still be made."""


def add_program_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--uet", default="target/release/uet", help="the program (%(default)s)")


def find_program(parser: argparse.ArgumentParser, path: str) -> str:
    """The absolute path of the `uet` program. A name without a slash may also be on the PATH."""
    found = shutil.which(os.path.abspath(path)) or shutil.which(path)
    if not found:
        parser.error(f"no program at {path}: cargo build --release")
    return found


def choose(parser: argparse.ArgumentParser, chosen: list[str], known: Collection[str]) -> list[str]:
    """The cases that the command line names, or all if it names none."""
    for name in chosen:
        if name not in known:
            parser.error(f"'{name}' is not one of {', '.join(known)}")
    return chosen or list(known)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def print_row(cells: str, is_met: bool) -> None:
    """A row of a table of targets. It is flushed, since the next may take minutes."""
    print(f"{cells}  {'met' if is_met else 'MISSED'}", flush=True)
