"""The stored format in PostgreSQL: a schema for each namespace."""

import os
import re

from surefoot.core.errors import Refused
from surefoot.journal.schema import FORMAT

_VARIABLE = "SUREFOOT_NAMESPACE"
_NAME = re.compile("[a-z0-9_-]{1,48}")

# Text is compared by its bytes, as in SQLite.
_TABLES = """
CREATE TABLE {schema}.journal (id text PRIMARY KEY, format integer NOT NULL);
INSERT INTO {schema}.journal VALUES ('{id}', {format});
CREATE TABLE {schema}.events (
    seq bigint PRIMARY KEY, operation text COLLATE "C" NOT NULL, kind text NOT NULL,
    type text NOT NULL, at bigint NOT NULL, body bytea NOT NULL, checksum bigint NOT NULL);
CREATE INDEX ON {schema}.events (operation, seq);
CREATE INDEX ON {schema}.events (seq) WHERE type = 'receipt';
CREATE FUNCTION {schema}.refuse() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN RAISE EXCEPTION 'events are immutable'; END $$;
CREATE TRIGGER events_never_change BEFORE UPDATE OR DELETE OR TRUNCATE ON {schema}.events
    FOR EACH STATEMENT EXECUTE FUNCTION {schema}.refuse();
CREATE TABLE {schema}.bundles (seq bigint PRIMARY KEY, bundle bytea NOT NULL);
CREATE TABLE {schema}.secrets (
    number integer PRIMARY KEY, key_id text NOT NULL, wrapped bytea NOT NULL);
CREATE TABLE {schema}.operations (
    seq bigint PRIMARY KEY, id text NOT NULL UNIQUE, kind text NOT NULL, name text NOT NULL,
    owner text NOT NULL, intent text COLLATE "C", subject text, state text NOT NULL,
    open boolean NOT NULL, result text, last_seq bigint NOT NULL, last_at bigint NOT NULL,
    site text);
CREATE INDEX ON {schema}.operations (site, state) WHERE open;
CREATE INDEX ON {schema}.operations (intent, seq) WHERE intent IS NOT NULL;
"""
_TABLE = re.compile(r"\b(FROM|INTO|JOIN|UPDATE|COPY) (events|bundles|secrets|operations|journal)\b")


def namespace() -> str:
    name = os.environ.get(_VARIABLE, "").strip() or "default"
    if not _NAME.fullmatch(name):
        message = f"{_VARIABLE} is 1 to 48 of a-z, 0-9, `_` and `-`, not {name[:60]!r}."
        raise Refused("bad-journal", message)
    return name


def schema_of(namespace: str) -> str:
    return f'"surefoot_{namespace}"'


def creation(schema: str) -> str:
    return _TABLES.format(schema=schema, id=os.urandom(16).hex(), format=FORMAT)


def translate(query: str, schema: str) -> str:
    """Tables are named in full, so that no pooler's or role's search path can mix namespaces."""
    numbers = iter(range(1, len(query)))
    query = re.sub(r"\?(\d*)", lambda found: f"${found[1] or next(numbers)}", query)
    return _TABLE.sub(rf"\1 {schema}.\2", query)
