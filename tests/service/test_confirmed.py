"""Previewed commands from the command line, and who sent them."""

import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from rebatch.cloud.account import who_asks
from tests.cli.on_call import rebatch
from tests.service.consent import one_failed_one_will
from tests.service.scenes import attempts
from tests.world import MINUTE


@pytest.fixture
def array(world):
    return one_failed_one_will(world)


def test_so_does_a_bulk_replay_from_the_command_line(array):
    rebatch("replay", "--state", "active", "--yes", "--timeout", "0s", status=3)
    (on_its_way,) = array.take("commands")
    array.wait(40 * MINUTE, sweep_every=10 * MINUTE)
    array.push("commands", on_its_way)
    array.deliver()
    assert attempts(array.run()) == ["0-3", "0"]


def test_without_a_user_the_account_of_the_credentials_is_recorded(world, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "example-project", "client_email": "robot@example.com"}
    file = tmp_path / "account.json"
    file.write_text(json.dumps(account | {"private_key": key.decode(), "token_uri": "http://127.0.0.1/unused"}))
    monkeypatch.setenv("USER", "on-call")
    monkeypatch.setenv("LOGNAME", "login")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    assert who_asks(world.settings) == "on-call"
    monkeypatch.delenv("USER")
    assert who_asks(world.settings) == "robot@example.com"
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    assert who_asks(world.settings) == "login"
