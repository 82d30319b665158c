"""One email, to all of its recipients or to none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from surefoot.actions.builtin import smtp, terms
from surefoot.actions.builtin.terms import bad_input
from surefoot.actions.encoding import encode
from surefoot.actions.invocation import Credential, Invocation, Sendable
from surefoot.actions.running import current_action
from surefoot.vault.settings import Risk


class Submitted(msgspec.Struct, frozen=True):
    message_id: str
    reply: str = ""


DECLARATION = terms.declaration("email", Submitted)


@dataclass(frozen=True, repr=False, kw_only=True)
class Email(Sendable):
    """A message for `Workspace.send`, by way of an SMTP server. Its result is a `Submitted`."""

    server: str
    sender: str
    to: str | Sequence[str] = ()
    cc: str | Sequence[str] = ()
    bcc: str | Sequence[str] = ()
    subject: str = ""
    body: str = ""
    html: str | None = None
    attachments: Mapping[str, bytes] = field(default_factory=dict, hash=False)
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)
    security: smtp.Security = "starttls"
    user: str | None = None
    password: str | None = None
    account: str = ""
    risk: Risk = "R3"
    timeout: float = 600  # what RFC 5321 allows a server for its reply to the final dot

    def __post_init__(self) -> None:
        terms.check_terms(self.risk, self.timeout)
        if self.security not in smtp.PORTS:
            raise ValueError('security must be "starttls", "tls" or "none"')
        for name in ("to", "cc", "bcc"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        for name in ("attachments", "headers"):
            object.__setattr__(self, name, dict(getattr(self, name)))
        if not all(isinstance(content, bytes) for content in self.attachments.values()):
            raise TypeError("attachments map a file's name to its bytes")

    def _name(self) -> str:
        return DECLARATION.name

    def _invocation(self, folder: str) -> Invocation:
        from surefoot.actions.builtin.composing import addresses, compose

        relay = self._relay()
        if len(senders := addresses([self.sender], "The sender")) > 1:
            raise bad_input("An email has one sender.")
        to, cc, bcc = (addresses(each, "A recipient") for each in (self.to, self.cc, self.bcc))
        recipients = list(dict.fromkeys(each.addr_spec for each in (*to, *cc, *bcc)))
        if not recipients:
            raise bad_input("An email needs a recipient.")
        input_ = {
            "server": [relay.host, relay.port],
            "sender": str(senders[0]),
            "to": sorted(map(str, to)),
            "cc": sorted(map(str, cc)),
            "bcc": sorted(map(str, bcc)),
            "subject": self.subject,
            **terms.readable("body", terms.utf8(self.body, "The body")),
            **terms.readable("html", terms.utf8(self.html or "", "The HTML")),
            "attachments": {name: terms.hash_of(data) for name, data in self.attachments.items()},
        }
        people = {"From": senders, "To": to, "Cc": cc}
        message = compose(
            people, self.subject, self.headers, self.body, self.html or None, self.attachments
        )
        input_["headers"] = {name.lower(): value for name, value in self.headers.items()}

        def submit() -> Submitted:
            from email.utils import formatdate

            id_ = f"<{current_action().idempotency_key}@{senders[0].domain}>"
            stamps = f"Message-ID: {id_}\r\nDate: {formatdate(localtime=True)}\r\n".encode()
            return Submitted(id_, relay.submit(senders[0].addr_spec, recipients, stamps + message))

        return Invocation(
            DECLARATION._replace(
                risk=self.risk, account=terms.argument(self.account, "The account")
            ),
            terms.cancellable(submit),
            input_,
            {"security": self.security},
            destination=" ".join(sorted({each.casefold() for each in recipients})),
            credential=relay.login and Credential("smtp", encode(relay.login), kind="password"),
        )

    def _relay(self) -> smtp.Relay:
        login = None
        if self.user or self.password:
            if not (self.user and self.password):
                raise bad_input("A login needs both a user and a password.")
            if self.security == "none":
                raise bad_input("A password is never sent in clear. Use starttls or tls.")
            login = (
                terms.argument(self.user, "The user"),
                terms.argument(self.password, "The password"),
            )
            if not "".join(login).isascii():
                raise bad_input("The user and the password must be ASCII.")
        host, port = smtp.host_and_port(self.server, self.security)
        return smtp.Relay(host, port, self.security, login, self.timeout)
