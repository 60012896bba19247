"""Photographs every page: `python -m tests.console.screenshots FOLDER`. FOLDER/console.png is the manual's."""

import sys
from pathlib import Path

import pytest
from google.api_core.exceptions import InternalServerError

from rebatch.console import serve
from tests.console import night
from tests.console.browser import chromium
from tests.console.seeding import huge_array, submit_sheet
from tests.continuing import Lab, samples
from tests.world import MINUTE, World

WIDTHS = {"wide": 1280, "narrow": 390}


def photograph(page, folder, name, address=None):
    if address:
        page.goto(address)
    for size, width in WIDTHS.items():
        page.set_viewport_size({"width": width, "height": 500})
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=folder / f"{name}-{size}-{scheme}.png", full_page=True)


def tour(world, page, address, folder):
    root = address.partition("/?")[0]
    photograph(page, folder, "forbidden", root)
    photograph(page, folder, "overview-empty", address)
    photograph(page, folder, "runs-empty", f"{root}/runs")
    photograph(page, folder, "preview-empty", f"{root}/replay?scope=filter&state=failed")

    night.play(world)
    photograph(page, folder, "overview", f"{root}/?since=6h")
    page.emulate_media(color_scheme="light")
    page.set_viewport_size({"width": 1280, "height": 844})
    page.screenshot(path=folder / "console.png")
    photograph(page, folder, "runs", f"{root}/runs")
    photograph(page, folder, "runs-bad", f"{root}/runs?since=yesterday&label=step%3Dalign")
    photograph(page, folder, "run-array", f"{root}/runs/qc-cohort")
    photograph(page, folder, "run-huge", f"{root}/runs/{huge_array(world, world.run('qc-cohort')).id}")
    submit_sheet(world, "qc-samples", [f"NA{12800 + row}" for row in range(150)], night.step_job("qc", "mixed"))
    world.wait(12 * MINUTE, sweep_every=5 * MINUTE)
    photograph(page, folder, "run-named", f"{root}/runs/qc-samples")
    photograph(page, folder, "run-chosen", f"{root}/runs/qc-samples?names=NA12803")
    photograph(page, folder, "run-bug", f"{root}/runs/{world.deployment.lists.named_like('qc-s1', 1)[0].id}")
    photograph(page, folder, "found", f"{root}/find?name=QC")
    photograph(page, folder, "cancel", f"{root}/cancel?run=qc-samples&names=NA12800")
    photograph(page, folder, "preview-bad", f"{root}/replay?run=qc-samples&memory=999TiB")
    photograph(page, folder, "preview-second", f"{root}/replay?run=qc-samples&memory=64GiB&unsent=edited")
    world.command({"action": "pause", "all": True, "reason": "The registry is down"})
    photograph(page, folder, "resume", f"{root}/resume?scope=workload&workload={world.run('qc-samples').workload}")
    world.command({"action": "resume", "all": True})
    photograph(page, folder, "pause", f"{root}/pause?scope=all")
    photograph(page, folder, "preview", f"{root}/replay?scope=filter&cause=out_of_memory&memory=64GiB")
    page.get_by_label("Reason").fill("The new reference needs 64 GiB")
    page.locator("[name=send]").click()
    photograph(page, folder, "result-waiting")
    world.wait(1)
    photograph(page, folder, "result", page.url)
    page.locator("td a").last.click()
    photograph(page, folder, "run")
    page.clock.install()
    page.goto(root)
    page.locator("h1").select_text()
    page.clock.fast_forward("10:00")
    photograph(page, folder, "stale")
    photograph(page, folder, "unknown", f"{root}/find?name=no-such-job")
    world.cloud.firestore.faults.fail("BatchGetDocuments", InternalServerError("The service is down."))
    photograph(page, folder, "outage", root)


def tour_of_a_correction(world, page, address, folder):
    root = address.partition("/?")[0]
    rows = [row | {"notes": "first lane\nsecond lane"} for row in samples(40, S7="bad reads.fq", S31="bad")]
    lab = Lab(world)
    lab.submit(rows)
    page.goto(address)
    photograph(page, folder, "run-bad-rows", f"{root}/runs/monday")
    photograph(page, folder, "preview-bug", f"{root}/replay?run=monday")
    photograph(page, folder, "row", f"{root}/runs/monday/rows/7")
    page.get_by_label("ROW_INPUT").fill("gs://lab/reads/S7.fq ")
    page.get_by_role("button", name="Preview").click()
    photograph(page, folder, "correction")
    page.get_by_role("button", name="Run 1 task").click()
    photograph(page, folder, "run-continuing")
    new = lab.settle(page.locator("#run-id").inner_text())
    photograph(page, folder, "task-continuing", f"{root}/runs/{new.id}?tasks=7")
    photograph(page, folder, "task-kept", f"{root}/runs/{new.id}?tasks=31")
    photograph(page, folder, "run-continued", f"{root}/runs/monday")
    photograph(page, folder, "uncorrected", f"{root}/runs/monday/rows/31")
    photograph(page, folder, "found-samples", f"{root}/find?name=s3")
    photograph(page, folder, "runs-continued", f"{root}/runs")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as monkeypatch, chromium() as browser:
        for each in (tour, tour_of_a_correction):
            world = World(monkeypatch, night.POLICY)
            with world.cloud, serve(world.deployment, sleep=world.wait) as address:
                each(world, browser.new_page(), address, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
