import re
import signal
import subprocess
import sys

import pytest
import requests

from rebatch.console import serve
from rebatch.core.errors import BadInput


@pytest.mark.parametrize("path", ["/", "/runs", "/runs/work", "/pause?scope=all", "/nowhere", "/?token=é", "/?token="])
def test_without_the_token_nothing_is_told_or_read(world, operator, path):
    operator.session.cookies.clear()
    page = operator.get(path)
    assert page.status_code == 403
    assert world.settings.project not in page.text
    assert not world.cloud.firestore.faults.calls


def test_the_token_becomes_a_cookie_and_leaves_the_address(operator):
    operator.session.cookies.clear()
    reply = operator.session.get(f"{operator.address}&since=6h", allow_redirects=False)
    assert reply.headers["Location"] == f"{operator.root}/?since=6h"
    name, *flags = reply.headers["Set-Cookie"].split("; ")
    assert name.startswith(f"rebatch-{operator.root.rpartition(':')[2]}=")
    assert {"HttpOnly", "SameSite=Lax"} <= set(flags)
    assert operator.get("/").status_code == 200


def test_two_consoles_have_different_tokens_and_share_a_browser(world, operator):
    with serve(world.deployment) as second:
        root = second.partition("/?")[0]
        assert operator.session.get(operator.address.replace(operator.root, root)).status_code == 403
        assert operator.session.get(second).status_code == 200
        assert operator.get("/").status_code == 200


@pytest.mark.parametrize("host", ["other.example", "127.0.0.1.other.example", "localhost:80@other.example"])
def test_a_foreign_host_header_is_refused_even_with_the_token(operator, host):
    assert operator.session.get(operator.address, headers={"Host": host}, allow_redirects=False).status_code == 403


@pytest.mark.parametrize("origin", [None, "null", "http://other.example", "http://127.0.0.1:1"])
def test_a_post_from_elsewhere_sends_nothing(world, operator, origin):
    key = re.search(r'name="key" value="(\w+)"', operator.get("/pause?scope=all").text)[1]
    form = {"key": key, "scope": "all", "send": ""}
    refusal = operator.session.post(f"{operator.root}/pause", form, headers={"Origin": origin})
    assert (refusal.status_code, "<form" in refusal.text) == (403, False)
    operator.get("/pause", params=form)
    assert not world.take("commands")
    operator.post("/pause", form)
    assert len(world.take("commands")) == 1


def test_a_confirmation_without_the_token_sends_nothing_and_tells_nothing(world, operator):
    preview = operator.get("/pause?scope=all")
    operator.session.cookies.clear()
    refusal = operator.confirm(preview, reason='"><b>')
    assert (refusal.status_code, "<h1>Nothing was sent" in refusal.text) == (403, True)
    assert world.settings.project not in refusal.text and "<b>" not in refusal.text

    operator.session.get(operator.address)
    again = operator.post("/pause", operator.fields(refusal.text))
    assert ("reason", '"><b>') in operator.fields(again.text)
    assert not world.take("commands")


@pytest.mark.parametrize("path", ["/", "/runs", "/nowhere", "/static/icon.svg"])
def test_every_answer_has_a_strict_policy(operator, path):
    policy = operator.get(path).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_a_port_in_use_is_bad_input(world, operator):
    port = int(operator.root.rpartition(":")[2])
    with pytest.raises(BadInput, match="already in use"), serve(world.deployment, port=port):
        pass


def test_the_command_prints_its_address_and_stops_on_ctrl_c(world):
    command = [sys.executable, "-m", "rebatch", "console"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert "No runs yet" in requests.get(address, timeout=60).text
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 0
    assert address.partition("token=")[2] not in errors
