"""A message, and its forms as a mail and as a webhook's body."""

import unicodedata
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

# Slack reads mentions and links between angle brackets, even in code. Mattermost shows their
# entities as they are there, so they give way to look-alikes. So does what would end the code.
INERT_IN_CHAT: Final = str.maketrans({"<": "‹", ">": "›", "`": "'", "@": "@\N{ZERO WIDTH SPACE}"})


class Message(NamedTuple):
    """Something to tell a user. Only `name` and `body` may hold what a user or a job wrote."""

    event: str
    headline: str
    name: str = ""
    """Of what the headline speaks of."""
    body: str = ""
    link: str = ""
    job: dict[str, Any] | None = None
    """The job's id and state, for programs."""


class Mail(NamedTuple):
    subject: str
    text: str


def as_mail(messages: Sequence[Message]) -> Mail:
    """Put one message, or several, in a mail of plain text."""
    title = _title(messages[0]) if len(messages) == 1 else f"{len(messages)} notices"
    texts = (
        "\n\n".join(filter(None, [_title(message), printable(message.body), message.link]))
        for message in messages
    )
    return Mail(f"[Sharewood] {title}", "\n\n----\n\n".join(texts) + "\n")


def as_webhook(message: Message) -> dict[str, Any]:
    """Return JSON that Slack and Mattermost show as it is, with users' text set as code."""
    name, body = (
        text.translate(INERT_IN_CHAT) for text in (_one_line(message.name), printable(message.body))
    )
    lines = [
        f"{message.headline}: `{name}`" if name else message.headline,
        body and f"```\n{body}\n```",
        message.link,
    ]
    return {"text": "\n".join(filter(None, lines)), "event": message.event, "job": message.job}


def printable(text: str) -> str:
    """Drop control and invisible characters, other than tabs and newlines."""
    return "".join(
        char for char in text if char in "\t\n" or unicodedata.category(char) not in ("Cc", "Cf")
    )


def _title(message: Message) -> str:
    return ": ".join(filter(None, [message.headline, _one_line(message.name)]))


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
