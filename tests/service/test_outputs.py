"""What is listed to find declared outputs."""

import pytest

from tests.rules.test_outputs import send, writing
from tests.world import MINUTE


@pytest.mark.parametrize("path", ["${ROW_ID}.cram", "${ROW_ID}*.cram"])
@pytest.mark.parametrize(("tasks", "most_listed"), [(5, 5), (20, 100)])
def test_paths_that_share_no_prefix_do_not_list_the_bucket(world, tmp_path, monkeypatch, path, tasks, most_listed):
    storage, pages = world.cloud.storage, []
    samples = [f"{letter}1" for letter in "abcdefghijklmnopqrst"[:tasks]]
    for name in (f"{sample[0]}2/{number}" for sample in samples for number in range(100)):
        storage.put("results", name, b"")

    def page(bucket, *arguments, real=storage.page):
        found = real(bucket, *arguments)
        pages.extend([len(found.get("items", ()))] if bucket == "results" else ())
        return found

    monkeypatch.setattr(storage, "page", page)
    world.batch.script = lambda _, position: writing(world, f"{samples[position]}.cram")
    send(world, tmp_path, f"gs://results/{path}", samples)
    world.wait(10 * MINUTE)
    assert world.run().state == "succeeded"
    assert len(pages) <= tasks and sum(pages) <= most_listed
