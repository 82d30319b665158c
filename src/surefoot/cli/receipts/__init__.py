"""Check the chain of receipts, sign it, or hand it to other tools.

In a workspace the files are also held against the journal, and a missing or
torn end is written again from it. With --dir, nothing else is read or written."""

VERBS = {
    "verify": "find any altered, dropped, moved or repeated receipt",
    "standing": "tell whether a recipe's files changed between its runs",
    "seal": "sign the receipts so far, so that a cut or a rewrite shows",
    "public-key": "print the key that verifies your seals",
    "export": "write the receipts as OCEL 2.0 or CSV",
}
EXAMPLES = """examples:
  surefoot receipts verify
  surefoot receipts standing api-client
  surefoot receipts seal --output seal.json
  surefoot receipts public-key > signer.pem
  surefoot receipts verify --dir copy --seal seal.json --public-key signer.pem
  surefoot receipts export --format csv --output receipts.csv"""
