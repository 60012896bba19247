"""Runs with sample sheets, and their continuations, in a `World`. A row's cells say how its task behaves."""

from collections import Counter

from rebatch.cloud.batch import to_json
from rebatch.core.job.view import Job
from rebatch.core.model.indices import format_indices
from rebatch.core.submit.shaping import Request
from rebatch.emulators.batch import TaskEnd
from rebatch.files.sheets import sheet_of
from rebatch.service.client.continuing import continue_run
from rebatch.service.client.submit import submit
from tests.world import HOUR, job, memory_mib, original_index


def samples(count, **special):
    """Rows S0, S1 and so on. `special` gives some of them an input such as "bad", "slow" or "needs 16384"."""
    return [{"sample": f"S{n}", "input": special.get(f"S{n}", f"good {n}")} for n in range(count)]


class Lab:
    def __init__(self, world):
        self.world, self.started = world, []
        """Each task that began: its job's id, its index, its row and its memory."""
        world.batch.script = self._run_task

    def _run_task(self, batch_job, position):
        row = Job(to_json(batch_job)).variables_of_task(position)
        words = row.get("ROW_INPUT", "").split()
        job_id = batch_job.name.rpartition("/")[2]
        self.started.append((job_id, original_index(batch_job, position), row.get("ROW_SAMPLE"), memory_mib(batch_job)))
        if "needs" in words and memory_mib(batch_job) < int(words[words.index("needs") + 1]):
            return TaskEnd(137)
        seconds = 5 * HOUR if "slow" in words else 60
        if "leaks" in words:
            return TaskEnd(137, seconds)
        return TaskEnd(1, seconds, "ValueError: bad input") if "bad" in words else TaskEnd(0, seconds)

    def request(self, rows, spec=None, name_by="sample", **options):
        return Request(job=Job(spec or job()), sheet=rows and sheet_of(rows, name_by), **options)

    def submit(self, rows, job_id="monday", **options):
        submit(self.world.deployment, self.request(rows, **options), job_id)
        return self.settle(job_id)

    def go_on(self, rows, run="monday", job_id="tuesday", **options):
        """Continues the run, and returns at once."""
        request = self.request(rows, continues=run, **options)
        return continue_run(self.world.deployment, request, job_id, sleep=self.world.wait)

    def finish(self, rows, run="monday", job_id="tuesday", **options):
        """Continues the run. Returns the tasks that then began, with their samples."""
        before = len(self.started)
        self.go_on(rows, run, job_id, **options)
        self.settle(job_id)
        return sorted((index, sample) for _, index, sample, _ in self.started[before:])

    def settle(self, job_id):
        self.world.wait(HOUR, sweep_every=120)
        return self.world.run(job_id)

    def times_started(self):
        return Counter(sample for _, _, sample, _ in self.started)


def spelt_states(run):
    return {state.value: format_indices(run.in_state(state)) for state, count in run.task_counts().items() if count}
