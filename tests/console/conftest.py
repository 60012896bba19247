import re
from functools import partial
from html import unescape

import pytest
import requests
from flask import Flask
from jinja2 import FileSystemBytecodeCache

from rebatch.console import serve
from rebatch.emulators.batch import TaskEnd
from tests.continuing import Lab
from tests.world import MINUTE, job, memory_mib

NO_RETRIES = "version: 1\ndefaults: {causes: {out_of_memory: {retries: 0}}}"


class Operator:
    """A browser with no JavaScript, which has opened the address that the console printed."""

    def __init__(self, address):
        self.address, self.root = address, address.partition("/?")[0]
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.get(address, allow_redirects=False)

    def get(self, path, **options):
        return self.session.get(self.root + path, **options)

    def post(self, path, data):
        return self.session.post(self.root + path, data, headers={"Origin": self.root})

    def read(self, path):
        page = self.get(path)
        assert page.status_code == 200, self.words(page)
        return self.words(page)

    def confirm(self, preview, **typed):
        """Presses the preview's last button, with the form as the page filled it in but for what is typed."""
        action = re.search(r'action="(/[\w/-]+)" method="post"', preview.text)[1]
        kept = [(name, value) for name, value in self.fields(preview.text) if name not in typed]
        return self.post(action, [*kept, *typed.items(), ("send", "")])

    def answer(self, world, result):
        """The words of a result page, once the functions have answered."""
        world.deliver()
        return self.words(self.session.get(result.url))

    @staticmethod
    def fields(html):
        found = re.findall(r'<input (?:type="hidden" )?name="(\w+)" value="([^"]*)"', html)
        return [(name, unescape(value)) for name, value in found]

    @staticmethod
    def words(page):
        return " ".join(unescape(re.sub(r"<[^>]*>", " ", page.text)).split())


@pytest.fixture
def world(make_world):
    return make_world(NO_RETRIES)


@pytest.fixture
def lab(world):
    return Lab(world)


@pytest.fixture(scope="session")
def compiled_templates(tmp_path_factory):
    """Each test starts a console of its own, which would compile the same templates again."""
    return FileSystemBytecodeCache(tmp_path_factory.mktemp("templates"))


@pytest.fixture
def operator(world, compiled_templates, monkeypatch):
    monkeypatch.setattr(Flask, "jinja_environment", partial(Flask.jinja_environment, bytecode_cache=compiled_templates))
    with serve(world.deployment, sleep=world.wait) as address:
        yield Operator(address)


@pytest.fixture
def fail_runs(world):
    """Submits jobs and lets them end. A job named bug-* exits 1; the rest run out of memory below 16 GiB."""

    def script(batch_job, position):
        if "/bug" in batch_job.name:
            return TaskEnd(1)
        return TaskEnd(137 if memory_mib(batch_job) < 16384 else 0)

    def fail(*names, **options):
        world.batch.script = script
        ids = [world.submit(job(**options), name) for name in names]
        world.wait(2 * MINUTE)
        return ids

    return fail
