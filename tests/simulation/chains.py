"""A seed in which people continue a run, and its continuations, in a storm of faults.

Once it is calm they correct every row and continue once more, after which every sample that is wanted must be done.
"""

import math
import random
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

from greenlet import getcurrent
from msgspec import structs

from rebatch.cloud.batch import from_json
from rebatch.cloud.errors import CloudError
from rebatch.core.diagnosis.output_listing import StoredObject
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.model.attempt import CALL_TIMEOUT_S
from rebatch.core.model.cohort import State
from rebatch.core.model.job import JobName
from rebatch.core.model.sheet import Sheet
from rebatch.core.model.verdict import Cause
from rebatch.core.policy import Policy
from rebatch.core.protocol.commands import Command
from rebatch.core.protocol.hints import Message
from rebatch.core.submit.shaping import Request, shape_job
from rebatch.emulators.batch import TaskEnd, Wait
from rebatch.service.client.continuing import continue_run
from rebatch.service.handlers.http_status import answer
from rebatch.service.handlers.sweep import sweep
from tests.simulation.chain_promises import ChainPromises
from tests.simulation.fakes import parent_of
from tests.simulation.kernel import DAY, HOUR, MINUTE, Kernel, span
from tests.simulation.promises import NEVER_FORGOTTEN, Described, require
from tests.simulation.scenario import FIRST_JOB_ID, REGIONS, Scenario, draw_work
from tests.simulation.storm import Storm

MOST_STEPS = 40_000
LAST_VERSION = 99
"""A row of this version always succeeds."""


def simulate_chain(seed):
    return Chain(seed).result(seed)


class Chain(Storm):
    def __init__(self, seed):
        self.rng = rng = random.Random(f"{seed} chain")
        self.scenario = scenario = Scenario(rng)
        self._seed, self._leaks, self._outsider = seed, seed % 8 == 0, seed % 8 == 1
        self._work = replace(
            draw_work(rng, 0),
            kind="array",
            own_variables=False,
            parallelism=rng.choice((1, 3, 20, 20)),
            **(
                {"machine": "n2-highmem-8", "time_limit_s": 0, "outputs": False, "native_retries": 0}
                if self._leaks
                else {}
            ),
        )
        scenario.policy = Policy() if self._leaks else structs.replace(scenario.policy, mode="act")
        scenario.storm_s = 4 * DAY if self._leaks else rng.choice((1, 2)) * HOUR
        self.kernel = kernel = Kernel(rng, scenario.odds)
        kernel.meddle = lambda moment, about: 0
        self.promises = ChainPromises(kernel, scenario.policy, self._work)
        self._connect(regions=1 + bool(scenario.policy.sites))
        self.google.script, self.google.queue = self._run_task, self._queue_job
        self._sheet = {f"s{number}": 0 for number in range(rng.choice((2, 3, 6)))}
        """The lab's own: each sample's version, which a correction raises."""
        self._submissions, self._news_at = 0, kernel.now

    def run(self):
        kernel, scenario, rng = self.kernel, self.scenario, self.rng
        kernel.note(self._work, scenario.policy, scenario.unknowns)
        self._submit()
        for _ in range(rng.choice((2, 4, 8))):
            kernel.after(rng.uniform(0, scenario.storm_s), self._correct_and_continue)
        for _ in range(0 if self._leaks else rng.choice((0, 2, 5))):
            kernel.after(rng.uniform(0, scenario.storm_s), self._step_in)
        self._plan_outages()
        kernel.after(rng.uniform(0, MINUTE), self._tick)
        calm_at = kernel.now + scenario.storm_s
        self._until(lambda: kernel.now >= max([calm_at, *(outage.until for outage in kernel.outages)]))
        kernel.note("the faults stop")
        kernel.stormy, self._news_at = False, kernel.now
        self._settle()
        self.promises.at_rest()
        self._finish()

    def _finish(self):
        """Held tasks are taken over like failed ones, except by a later run than their successor."""
        for run in self.promises.ledger.values():
            if run.state is State.HELD and run.successor:
                self._command(Command(action="cancel", run=run.id))
        self._settle()
        self._sheet, self._leaks = dict.fromkeys(self._sheet, LAST_VERSION), False
        self._continue(self.promises.runs[-1].id)
        self._settle()
        self.promises.at_rest()
        if self._has_rows(self.promises.runs[-1]):
            self.promises.all_is_done(self._sheet, LAST_VERSION)
        else:
            self.kernel.count("a run cannot be continued, as its jobs were deleted before a spec was kept")

    def _has_rows(self, run):
        first = next(job for job in self.promises.jobs.values() if job.run is run)
        return not first.deleted or self.promises.ledger[run.id].spec_stored

    def _settle(self):
        self._until(lambda: not self.kernel.in_flight and self.promises.settled())

    def _until(self, reached):
        for _ in range(MOST_STEPS):
            if reached():
                return
            self._step()
        require(False, NEVER_FORGOTTEN, "no end:", *map(Described, self.promises.ledger.values()))

    def _tick(self):
        kernel, promises = self.kernel, self.promises
        due = any(run.check_at is not None and run.check_at <= kernel.now for run in promises.ledger.values())
        if due or promises.unrecorded():
            kernel.invoke("sweep", partial(answer, self.deployment, sweep), self.deployment.policy, lambda _: None)
        kernel.after(min(max(MINUTE, (kernel.now - self._news_at) / 3), 6 * HOUR), self._tick)

    # Batch

    def _run_task(self, spec, position):
        self._news_at = self.kernel.now
        job = self.promises.jobs[spec.uid]
        index = job.indices[position]
        sample, version = job.run.rows[index]
        rng = random.Random(f"{self._seed} {sample} {version} {len(self.promises.tries[index])}")
        code, log, cause, seconds = 0, "", None, 8 * HOUR if self._leaks else span(rng, 10, 30 * MINUTE)
        if version == LAST_VERSION or (not self.kernel.stormy and self._outsider):
            seconds = MINUTE
        elif random.Random(f"{self._seed} {sample} {version}").random() < 0.4:
            code, log, cause = (
                (137, "", Cause.OUT_OF_MEMORY) if self._leaks else (2, "ValueError: bad", Cause.APPLICATION)
            )
        elif rng.random() < self.scenario.odds.task_fails / 2 and not self._leaks:
            code, log, cause = rng.choice(
                [each for each in self.scenario.failures if each[0]] or [(137, "", Cause.OUT_OF_MEMORY)]
            )
        self.kernel.note(job.name, "starts task", index, sample, version, f"for {seconds:.0f}s, to exit {code}")
        self.promises.started(job, index, self.google.executions[-1])

        def write_output():
            self.storage.outputs[f"0/{index}.out"] = StoredObject("results", f"0/{index}.out", 1, self.kernel.now)

        return TaskEnd(code, seconds, log, None if cause else write_output)

    def _queue_job(self, spec):
        self._news_at = self.kernel.now
        waits = self.kernel.happens(self.scenario.odds.job_waits / 2)
        return Wait(self.kernel.span(4 * MINUTE, 40 * MINUTE), "stockout") if waits else Wait(10)

    # People

    def _request(self, **options):
        """The outsider's job has no sheet, and so its samples are its indices."""
        if self._outsider:
            return Request(job=Job(replace(self._work, tasks=len(self._sheet)).job()), **options)
        rows = [[sample, str(version)] for sample, version in self._sheet.items()]
        self.rng.shuffle(rows)
        sheet = Sheet(variables=("ROW_SAMPLE", "ROW_VERSION"), rows=rows, name_by=("ROW_SAMPLE",))
        return Request(job=Job(self._work.job()), sheet=sheet, **options)

    def _submit(self):
        name, request, deployment = JobName(REGIONS[0], FIRST_JOB_ID), self._request(), self.deployment
        if self._outsider:
            job = request.job.json | {"notifications": []}
        else:
            job = shape_job(request, deployment.settings.id, name.region, deployment.policy, lambda series: ()).job.json
        self.google.create(parent_of(name), name.id, from_json(job))
        self.promises.created(self.google.record(name), Job(job))

    def _correct_and_continue(self):
        rng = self.rng
        for sample in [] if self._outsider else list(self._sheet):
            self._sheet[sample] += rng.random() < 0.2
        if not self._outsider and rng.random() < 0.3:
            self._sheet[f"n{self._submissions}"] = 0
        if not self._outsider and rng.random() < 0.15 and len(self._sheet) > 2:
            del self._sheet[rng.choice(list(self._sheet)[1:])]
        run = rng.choice([*self.promises.runs[-1:] * 5, *self.promises.runs]).id
        self._continue(run)
        if rng.random() < 0.4:
            rival = partial(self._continue, run) if rng.random() < 0.6 else partial(self._command_on, run, "replay")
            self.kernel.count("a rival acts at the same time")
            self.kernel.under_way(rng.choice((0, self.kernel.span(0.01, 300))), rival)

    def _continue(self, run_id):
        """`rebatch submit --continue`, on a machine whose calls meet the same faults as the functions'."""
        self._submissions, self._news_at = self._submissions + 1, self.kernel.now
        request, batch, kernel = self._request(continues=run_id), self.deployment.batch, self.kernel
        job_id = f"again-{self._submissions - kernel.happens(0.3)}"

        def create(*arguments):
            """A call that has not left within its timeout never does."""
            getcurrent().deadline = kernel.now + CALL_TIMEOUT_S
            try:
                return batch.create(*arguments)
            finally:
                getcurrent().deadline = math.inf

        own_batch = SimpleNamespace(get=batch.get, tasks=batch.tasks, newest=batch.newest, create=create)

        def work():
            try:
                done = continue_run(replace(self.deployment, batch=own_batch), request, job_id, sleep=kernel.pause)
                kernel.count("continued" if done.created else "nothing was left to continue", *done.indices)
            except BadInput as why:
                kernel.count("a continuation is refused", why)
            except CloudError as why:
                kernel.count("a continuation meets a fault", why)
            return 200

        kernel.invoke("person", work, self.deployment.policy, lambda _: None)

    def _step_in(self):
        rng, self._news_at = self.rng, self.kernel.now
        job = rng.choice(list(self.promises.jobs.values())[-3:])
        if rng.random() < 0.75:
            self._command_on(
                rng.choice((job.run, self.promises.runs[-1])).id, rng.choice(("replay", "cancel", "pause"))
            )
        elif job.run.id in self.promises.ledger and rng.random() < 0.5:
            if job.record.uid in (each.uid for each in self.promises.ledger[job.run.id].attempts) and not job.deleted:
                self.promises.stopped_in_batch(job, deleted=True)
                self.google.delete(job.record.name)
        elif job.stoppable:
            self.promises.stopped_in_batch(job, deleted=False)
            with suppress(CloudError):
                self.google.cancel(job.record.name)

    def _command_on(self, run_id, action):
        count = len(self.promises.run(run_id).rows)
        indices = self.rng.sample(range(count), self.rng.randint(1, 2)) if self.rng.random() < 0.5 else ()
        self._command(Command(action=action, run=run_id, indices=",".join(map(str, indices))))

    def _command(self, command):
        self.kernel.note("a person sends", command.encode().decode())
        self.promises.sent(command, self.send("commands", Message(data=command.encode())))
