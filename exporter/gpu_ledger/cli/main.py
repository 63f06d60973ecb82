"""The entry point: parse the command line, and turn errors into exit statuses."""

import argparse
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import replace

from gpu_ledger import __version__
from gpu_ledger.cli.options import COMMANDS, FORMATS, OPTIONS, program
from gpu_ledger.cli.settings import resolve, suggest
from gpu_ledger.errors import LedgerError, UsageError
from gpu_ledger.views.words import listing, printable

_EPILOG = (
    "Every flag can also be set in the environment (--listen as GPU_LEDGER_LISTEN) "
    "or in the --config file (as `listen: ...`). A flag beats the environment, which beats the file."
)
_SUBJECT = "A pod or a workload, with or without its namespace. By default, every waiting pod."


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=program(), description="Who waits for a GPU, and who holds one without using it.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"gpu-ledger {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        usage = "%(prog)s [NAMESPACE/POD] [flags]" if name == "explain" else "%(prog)s [flags]"
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_EPILOG, allow_abbrev=False, usage=usage
        )
        if name == "explain":
            command.add_argument("subject", nargs="?", metavar="NAMESPACE/POD", help=_SUBJECT)
        for option in OPTIONS:
            if name not in option.commands:
                continue
            spellings = [f"-{option.short}"] * bool(option.short) + [f"--{option.name}"]
            if option.metavar:
                note = " Repeatable." if option.repeatable else f" Default: {option.default}." if option.default else ""
                action = "append" if option.repeatable else "store"
                command.add_argument(
                    *spellings,
                    dest=option.name,
                    action=action,
                    metavar=option.metavar,
                    help=(option.help + note).replace("%", "%%"),
                )
            else:
                command.add_argument(*spellings, dest=option.name, action="store_const", const="true", help=option.help)
    return parser


def collect_garbage_rarely() -> None:
    """A large cluster is a million records with no cycles. By default the collector walks them again and again."""
    gc.set_threshold(200_000)


def main(arguments: Sequence[str] | None = None) -> int:
    parsed, unknown = build_parser().parse_known_args(arguments)
    flags = vars(parsed)
    command, subject = flags.pop("command"), flags.pop("subject", None)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        if unknown:
            flag = unknown[0].partition("=")[0]  # its value may be a secret
            raise UsageError(f"{command} does not take {flag!r}.{suggest(flag, (f'--{name}' for name in flags))}")
        settings = replace(resolve(flags, os.environ), subject=subject)
        if settings.output not in FORMATS.get(command, (settings.output,)):
            raise UsageError(f"--output: {command} gives {listing(FORMATS[command], 9)}, not {settings.output}")
        if command != "node":
            collect_garbage_rarely()
        # Imported late, so that each role pays only for its own libraries.
        return int(importlib.import_module(f"gpu_ledger.cli.{command}").run(settings))
    except LedgerError as error:
        print(f"gpu-ledger: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`. Without a new stdout, Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
