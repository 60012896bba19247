import json
from datetime import UTC, datetime

import pytest
from google.api_core.exceptions import PermissionDenied

from rebatch.cloud.errors import CloudError
from rebatch.cloud.subscriptions import LEASE_S
from rebatch.core.protocol.hints import parse_push
from rebatch.service.client.dead_letters import dead_letters
from tests.cli.on_call import ESCAPE, SHOWN, ended, on_a_terminal, rebatch, rebatch_json
from tests.world import MINUTE

PAUSE, RESUME = (json.dumps({"action": action, "all": True}) for action in ("pause", "resume"))


def bury(world, topic, text, attributes=None, *, minute=0):
    """Publishes a dead letter as Pub/Sub would, and returns its id."""
    source = {
        "CloudPubSubDeadLetterSourceSubscription": f"rebatch-{topic}",
        "CloudPubSubDeadLetterSourceDeliveryCount": "20",
        "CloudPubSubDeadLetterSourceTopicPublishTime": f"2027-01-15T07:{minute:02}:00.000+00:00",
    }
    return world.cloud.pubsub.publish(world.settings.topic("dead-letters"), text.encode(), source | (attributes or {}))


def waiting():
    return [(each["topic"], each["data"]) for each in rebatch_json("dead-letters", "list")["dead_letters"]]


def arrived(world, topic):
    messages = [parse_push(json.dumps(body).encode()) for body in world.take(topic)]
    return [(message.data.decode(), message.attributes) for message in messages]


def test_listing_shows_the_oldest_first_and_consumes_nothing(world):
    assert "no dead letters" in rebatch("dead-letters", "list").stdout
    bury(world, "commands", ESCAPE, minute=2)
    bury(world, "events", "run-1", minute=1)
    assert waiting() == waiting() == [("events", "run-1"), ("commands", ESCAPE)]
    shown = rebatch("dead-letters", "list").stdout
    assert SHOWN in shown and "2027-01-15 07:01:00 UTC" in shown


def test_each_goes_back_to_its_own_topic_as_it_was(world):
    bury(world, "events", "a", {"run": "a"})
    bury(world, "resubmit", "b", {"run": "b"})
    assert "Sent 2" in rebatch("dead-letters", "resend").stdout
    assert arrived(world, "events") == [("a", {"run": "a"})]
    assert arrived(world, "resubmit") == [("b", {"run": "b"})]
    assert world.cloud.pubsub.backlog(world.settings.subscription("dead-letters")) == 0


@pytest.mark.parametrize(("typed", "status", "sent"), [("y\n", 0, 1), ("n\n", 1, 0)])
def test_a_command_is_shown_and_sent_only_if_agreed(world, typed, status, sent):
    bury(world, "commands", PAUSE)
    exited, shown = on_a_terminal("dead-letters", "resend", typed=typed, columns=160)
    assert PAUSE in shown
    assert (exited, len(arrived(world, "commands")), len(waiting())) == (status, sent, 1 - sent)


def test_with_nobody_to_ask_hints_are_sent_and_commands_are_left(world):
    bury(world, "commands", PAUSE)
    bury(world, "events", "a")
    assert "1 left: --yes sends commands too" in rebatch("dead-letters", "resend", status=1).stderr
    assert (len(arrived(world, "events")), waiting()) == (1, [("commands", PAUSE)])


def test_commands_are_applied_in_their_first_order(world):
    bury(world, "commands", RESUME, minute=2)
    bury(world, "commands", PAUSE, minute=1)
    rebatch("dead-letters", "resend", "--yes")
    world.deliver()
    assert [line["message"] for line in world.log] == ["pause accepted", "resume accepted"]


@pytest.mark.parametrize(("action", "since", "state"), [("cancel", [], "active"), ("replay", ["cancel"], "cancelled")])
def test_a_command_that_is_sent_again_does_not_undo_a_later_one(world, action, since, state):
    ended(world, "work", 1)
    given = {"CloudPubSubDeadLetterSourceTopicPublishTime": datetime.fromtimestamp(world.now, UTC).isoformat()}
    bury(world, "commands", json.dumps({"action": action, "run": "work"}), given)
    for later in ["replay", *since]:
        world.command({"action": later, "run": "work"})
        world.wait(MINUTE / 2)
    rebatch("dead-letters", "resend", "--yes")
    world.wait(10)
    assert world.run().state == state
    assert rebatch_json("show", "work")["commands"][-1]["refusal"] == "stale"


def test_nothing_is_acknowledged_that_was_not_published(world):
    bury(world, "events", "a")
    world.cloud.pubsub.faults.fail("Publish", PermissionDenied("not you"))
    assert "not you" in rebatch("dead-letters", "resend", status=3).stderr
    assert waiting() == [("events", "a")]


def test_ids_choose_some_and_an_unknown_one_sends_none(world):
    chosen = bury(world, "events", "a")
    bury(world, "events", "b")
    assert "'404'" in rebatch("dead-letters", "resend", chosen, "404", status=2).stderr
    assert len(waiting()) == 2
    rebatch("dead-letters", "resend", chosen)
    assert waiting() == [("events", "b")]


def test_a_message_from_elsewhere_is_left(world):
    bury(world, "other", "a", {"CloudPubSubDeadLetterSourceTopicPublishTime": "noon"})
    assert len(rebatch_json("dead-letters", "resend", status=1)["left"]) == 1
    assert waiting() == [(None, "a")]


def test_more_than_one_pull_holds_and_the_limit_is_mentioned(world):
    for number in range(700):
        bury(world, "events", f"run-{number}")
    assert "raise --limit" in rebatch("dead-letters", "resend", "--limit", "600").stderr
    assert (len(arrived(world, "events")), len(waiting())) == (600, 100)


def test_nothing_is_sent_once_the_lease_may_have_ended(world):
    bury(world, "commands", PAUSE)
    with dead_letters(world.deployment, 10) as letters:
        world.now += LEASE_S
        with pytest.raises(CloudError, match="again"):
            letters.resend(list(letters))
    assert (arrived(world, "commands"), len(waiting())) == ([], 1)
