"""`rebatch dead-letters`."""

import sys
from collections.abc import Sequence

import click

from rebatch.cli.terminal import fail, json_option, print_json, screen, table, text
from rebatch.core.errors import BadInput
from rebatch.core.present.views import format_time
from rebatch.service.client.connect import connect
from rebatch.service.client.dead_letters import DeadLetter, dead_letters

_SHOWN_CHARS = 1000

_limit_option = click.option(
    "--limit", type=click.IntRange(1, 100_000), default=1000, show_default=True, help="The most to fetch."
)


@click.group("dead-letters")
def group() -> None:
    """The messages that a function refused so often that Pub/Sub set them aside."""


@group.command("list")
@_limit_option
@json_option
def list_(limit: int, as_json: bool) -> None:
    """List them, oldest first. They stay where they are."""
    with dead_letters(connect(), limit) as leased:
        letters = list(leased)
    if as_json:
        print_json({"dead_letters": [_as_json(letter) for letter in letters]})
    elif letters:
        _print(letters)
    else:
        click.echo("There are no dead letters.")
    _mention_the_limit(len(letters), limit)


@group.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--yes", "-y", is_flag=True, help="Send commands again without asking.")
@_limit_option
@json_option
def resend(ids: tuple[str, ...], yes: bool, limit: int, as_json: bool) -> None:
    """Send them, or those with these IDs, to the topics that they came from.

    A hint is always safe to send again. A command keeps the time when it was first given, so it undoes no later one.
    Its sender may no longer want it: commands are shown first, and sent only if you agree. Exits 1 if any is left.
    """
    with dead_letters(connect(), limit) as leased:
        fetched = list(leased)
        letters = [letter for letter in fetched if not ids or letter.message.id in ids]
        if unknown := set(ids) - {letter.message.id for letter in letters}:
            raise BadInput(f"no dead letter has the id {min(unknown)!r}: `rebatch dead-letters list` shows them")
        commands = [letter for letter in letters if letter.topic == "commands"]
        unwanted = (None,) if not commands or yes or _agreed(commands) else (None, "commands")
        sent = [letter for letter in letters if letter.topic not in unwanted]
        leased.resend(sent)
    left = [letter for letter in letters if letter.topic in unwanted]
    if as_json:
        print_json({"resent": list(map(_as_json, sent)), "left": list(map(_as_json, left))})
    else:
        click.echo(f"Sent {len(sent):,} again." if letters else "There are no dead letters.")
    if any(letter.topic == "commands" for letter in sent):
        click.echo("A command that a later one has overtaken is refused: `rebatch show RUN` has the answer.", err=True)
    _mention_the_limit(len(fetched), limit)
    if left:
        strays = any(letter.topic is None for letter in left)
        fail(f"{len(left):,} left: " + ("not all came from this deployment" if strays else "--yes sends commands too"))


def _agreed(commands: Sequence[DeadLetter]) -> bool:
    _print(commands, stderr=True)
    return sys.stdin.isatty() and click.confirm("Send these commands again?", err=True)


def _mention_the_limit(fetched: int, limit: int) -> None:
    if fetched >= limit:
        click.echo("There may be more: raise --limit.", err=True)


def _print(letters: Sequence[DeadLetter], *, stderr: bool = False) -> None:
    rows = table("Id", "Topic", "First published", "Message")
    for message, topic in letters:
        body = message.data.decode(errors="replace") or " ".join(map("=".join, message.attributes.items()))
        shown = body if len(body) <= _SHOWN_CHARS else f"{body[:_SHOWN_CHARS]}…"
        published = format_time(message.published_at) if message.published_at else ""
        rows.add_row(text(message.id), topic or "unknown", published, text(shown))
    screen(stderr=stderr).print(rows)


def _as_json(letter: DeadLetter) -> dict[str, object]:
    message = letter.message
    return {
        "id": message.id,
        "topic": letter.topic,
        "published_at": message.published_at,
        "data": message.data.decode(errors="replace"),
        "attributes": message.attributes,
    }
