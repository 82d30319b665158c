"""Write the history as one HTML page, which needs no network.

It overwrites only an earlier report. Sealed data and the contents of ignored
files stay out, but the output of commands is shown."""

import argparse
import os
from dataclasses import asdict

from surefoot.cli import codes
from surefoot.cli.arguments import UsageError, text
from surefoot.cli.log import count, moment
from surefoot.cli.presenting import open_workspace
from surefoot.cli.terminal import Terminal, inline
from surefoot.report import write_report

EXAMPLES = """examples:
  surefoot report
  surefoot report --since 12h -o /tmp/last-night.html"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=text,
        default="surefoot-report.html",
        help="where to write it (default: surefoot-report.html)",
    )
    parser.add_argument(
        "--since", metavar="WHEN", type=moment, default=0, help="a time, or 30m, 2h or 3d ago"
    )
    parser.add_argument(
        "-n", "--limit", metavar="N", type=count, default=0, help="the newest N (default: all)"
    )


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    if options.output == "-":
        raise UsageError("A report goes to a file, not to standard output. Name one with -o.")
    with open_workspace(options, terminal) as workspace:
        file = os.path.join(options.start, options.output)
        written = write_report(workspace, file, limit=options.limit or None, since=options.since)
    terminal.has_acted = True
    if terminal.as_json:
        terminal.document(asdict(written))
        return codes.DONE
    plural = "" if written.operations == 1 else "s"
    terminal.say(f"Wrote {written.operations:,} operation{plural} to {inline(written.file)}")
    if not written.chain_ok:
        terminal.say(terminal.paint("red", "The chain of receipts is broken."))
    if needs := written.needs_person:
        what = "1 item needs" if needs == 1 else f"{needs:,} items need"
        terminal.say(terminal.paint("red", f"{what} a person. See the top of the page."))
    return codes.DONE
