"""Check the chain of receipts, sign it, or hand it to other tools.

In a workspace the files are also held against the journal, and a missing or
torn end is written again from it. With --dir, nothing else is read or written."""

import argparse
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from surefoot.audit import ReceiptChain
from surefoot.cli import arguments, codes
from surefoot.cli.arguments import UsageError
from surefoot.cli.presenting import open_workspace
from surefoot.cli.terminal import Terminal, inline
from surefoot.core.errors import Refused
from surefoot.receipts.verifying import Verification

EXAMPLES = """examples:
  surefoot receipts verify
  surefoot receipts standing api-client
  surefoot receipts seal --output seal.json
  surefoot receipts public-key > signer.pem
  surefoot receipts verify --dir copy --seal seal.json --public-key signer.pem
  surefoot receipts export --format csv --output receipts.csv"""
_KEY = "an Ed25519 private key (default: SUREFOOT_SIGNING_KEY, else your own, made on first use)"
_OUTPUT = "write this new file instead of standard output"


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, title="commands")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        examples = [line for line in EXAMPLES.splitlines() if f"receipts {name}" in line]
        action = actions.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog="\n".join(["examples:", *examples]),
            formatter_class=parser.formatter_class,
            allow_abbrev=False,
        )
        action.set_defaults(action=name)
        # With no default, or it would replace what was given before the sub-command.
        unset = argparse.SUPPRESS
        action.add_argument(
            "--json", action="store_true", default=unset, help="print one JSON document"
        )
        action.add_argument("-C", dest="start", metavar="DIR", default=unset, help="start in DIR")
        if name != "public-key":
            text = "a bare folder of receipt files, instead of the workspace's"
            action.add_argument("--dir", type=arguments.text, help=text)
        return action

    verify = add("verify", "find any altered, dropped, moved or repeated receipt")
    verify.add_argument("--seal", metavar="FILE", help="also hold the receipts against this seal")
    verify.add_argument("--public-key", metavar="PEM", help="the key that must have signed it")
    standing = add("standing", "tell whether a recipe's files changed between its runs")
    standing.add_argument("recipe", metavar="RECIPE", type=arguments.text)
    seal = add("seal", "sign the receipts so far, so that a cut or a rewrite shows")
    seal.add_argument("--key", metavar="PEM", help=_KEY)
    seal.add_argument("-o", "--output", metavar="FILE", help=_OUTPUT)
    public_key = add("public-key", "print the key that verifies your seals")
    public_key.add_argument("--key", metavar="PEM", help=_KEY)
    export = add("export", "write the receipts as OCEL 2.0 or CSV")
    export.add_argument("--format", choices=["ocel", "csv"], help="default: by --output, or ocel")
    export.add_argument("-o", "--output", metavar="FILE", help=_OUTPUT)


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    if getattr(options, "output", None) == "-":
        options.output = None
    for name in ("dir", "seal", "public_key", "key", "output"):
        if (path := getattr(options, name, None)) is not None:
            setattr(options, name, os.path.join(options.start, path).removeprefix("./"))
    return _ACTIONS[options.action](options, terminal)


@contextmanager
def _chain(options: argparse.Namespace, terminal: Terminal) -> Iterator[ReceiptChain]:
    if options.dir is not None:
        yield ReceiptChain(options.dir)
    else:
        with open_workspace(options, terminal) as workspace:
            yield workspace.chain


def _verify(options: argparse.Namespace, terminal: Terminal) -> int:
    if (options.seal is None) != (options.public_key is None):
        raise UsageError(
            "--seal and --public-key go together. Get the key from the signer, not with the seal."
        )
    with _chain(options, terminal) as chain:
        verdict = chain.verify(seal=options.seal, public_key=options.public_key)
    if terminal.as_json:
        terminal.document(asdict(verdict))
    else:
        _show_verdict(terminal, verdict)
    return codes.DONE if verdict.ok else codes.NEGATIVE


def _show_verdict(terminal: Terminal, verdict: Verification) -> None:
    if verdict.rewritten:
        terminal.say(f"Missing or torn, and written again from the journal: {verdict.rewritten:,}.")
    if not verdict.ok:
        word, colour = ("torn", "yellow") if verdict.kind == "torn" else ("broken", "red")
        terminal.say(f"{terminal.paint(colour, word)}  {inline(verdict.describe())}")
        return
    how = "by their own hashes" if "order" in verdict.unproved else "in an unbroken chain"
    terminal.say(f"{terminal.paint('green', 'verified')}  {verdict.receipts:,} {how}")
    if verdict.sealed:
        terminal.say(f"  The seal holds for {verdict.sealed:,}; {verdict.after_seal:,} came after.")
    _show_unproved(terminal, verdict)


def _show_unproved(terminal: Terminal, verdict: Verification) -> None:
    scope = "after the seal" if verdict.sealed else "without a seal"
    for text in verdict.unproved.values():
        terminal.say(terminal.paint("dim", f"  Not proved {scope}: {text}."))


def _standing(options: argparse.Namespace, terminal: Terminal) -> int:
    with _chain(options, terminal) as chain:
        found = chain.standing(options.recipe)
    recipe = inline(found.recipe_key)
    if terminal.as_json:
        terminal.document(asdict(found) | {"receipt": found.receipt and found.receipt.to_dict()})
    elif found.receipt:
        last = inline(f"the last is {found.standing} ({found.receipt.id})")
        terminal.say(
            f"{terminal.paint('green', 'unbroken')}  {recipe}: {found.receipts:,} in all; {last}"
        )
        _show_unproved(terminal, found.verification)
    elif at := found.first_break:
        place = inline(f"{at['receipt_id']} (index {at['at_index']:,})")
        terminal.say(f"{terminal.paint('red', 'broken')}  {recipe}: files changed before {place}")
        terminal.say(inline(f"  expected  {at['expected_pre_run_hash']}"))
        terminal.say(inline(f"  found     {at['actual_pre_run_hash']}"))
    elif found.status == "no-receipts":
        terminal.say(f"{terminal.paint('yellow', 'no receipts')}  {recipe}")
    else:
        terminal.say(f"{recipe} has no standing, since the receipts do not verify.")
        _show_verdict(terminal, found.verification)
    return codes.DONE if found.status == "unbroken" else codes.NEGATIVE


def _seal(options: argparse.Namespace, terminal: Terminal) -> int:
    with _chain(options, terminal) as chain:
        seal = chain.seal(key=options.key)
    if options.output is None:
        terminal.say(seal.envelope)
        return codes.DONE
    _create(options.output, [seal.envelope, "\n"], terminal)
    if terminal.as_json:
        terminal.document(
            {"output": options.output, "receipts": seal.receipts}
            | {"head": seal.head, "key_id": seal.key_id}
        )
    else:
        sealed = inline(f"{seal.receipts:,} in {options.output}, with the key {seal.key_id[:16]}")
        terminal.say(f"{terminal.paint('green', 'sealed')}  {sealed}")
        terminal.say("  Keep it elsewhere. `surefoot receipts public-key` prints the key to pin.")
    return codes.DONE


def _public_key(options: argparse.Namespace, terminal: Terminal) -> int:
    pem = ReceiptChain.public_key(key=options.key)
    if terminal.as_json:
        terminal.document({"public_key": pem})
    else:
        terminal.say(pem.rstrip())
    return codes.DONE


def _export(options: argparse.Namespace, terminal: Terminal) -> int:
    output = options.output
    is_csv = options.format == "csv" if options.format else str(output).lower().endswith(".csv")
    if is_csv and terminal.as_json and output is None:
        raise UsageError("CSV is not JSON: with --json, it needs --output.")
    with _chain(options, terminal) as chain:
        lines = chain.export("csv" if is_csv else "ocel")
    if output is None:
        for line in lines:  # both formats spell control characters out
            terminal.say(line.removesuffix("\n"))
        return codes.DONE
    _create(output, lines, terminal)
    if terminal.as_json:
        terminal.document({"output": output, "format": "csv" if is_csv else "ocel"})
    else:
        terminal.say(inline(f"Wrote {output}."))
    return codes.DONE


def _create(path: str, lines: Iterable[str], terminal: Terminal) -> None:
    """Never over a file, which may be the only copy of an earlier seal."""
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        raise Refused("exists", f"{path} exists. Remove it, or name a new file.", path) from None
    try:
        with open(fd, "w", encoding="utf-8", newline="") as file:
            file.writelines(lines)
    except BaseException:
        os.unlink(path)
        raise
    terminal.has_acted = True


_ACTIONS = {
    "verify": _verify,
    "standing": _standing,
    "seal": _seal,
    "public-key": _public_key,
    "export": _export,
}
