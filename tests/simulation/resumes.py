"""Progress spends no budget and changes nothing. That it is bounded is checked with the other budgets."""

from rebatch.core.machines.machine_types import memory_share_mib
from rebatch.core.model import reasons
from rebatch.core.model.cohort import Stage
from tests.simulation.promises import BOUNDED, require


class Resumes:
    def __init__(self, kernel, promises):
        self._kernel, self._promises = kernel, promises

    def committed(self, old, new):
        run = self._promises.runs[new.id]
        if not run.work.saves:
            return
        for cohort in new.among(new.tasks(Stage.FAILED) - old.tasks(Stage.FAILED) if old else new.tasks(Stage.FAILED)):
            for index in cohort.indices:
                self._spent_since_its_progress(run, index, cohort.ending)
        seen = {attempt.uid for attempt in old.attempts} if old else ()
        for job in run.jobs[1:]:
            if job.record.uid not in seen and any(attempt.uid == job.record.uid for attempt in new.attempts):
                self._as_they_were(run, job)

    def _spent_since_its_progress(self, run, index, ending):
        had = len(run.most_counted(index)) + len(run.refusals)
        match ending:
            case reasons.RetriesSpent(budget=budget):
                require(had > budget, BOUNDED, "task", index, "is given up", had, "tries after its progress")
            case reasons.AttemptsSpent() | reasons.ScoutsGivenUp() | reasons.TrialsGivenUp():
                require(had, BOUNDED, "task", index, "is given up, though it has just made progress")
        self._kernel.seen["a task runs out of resumes"] += any(
            job.must_resume(index) for job in run.least_counted(index)
        )

    def _as_they_were(self, run, job):
        """Tasks that can only run together may be drawn into another's larger retry."""
        for index in job.indices if run.work.kind in ("single", "array") else ():
            history = run.history(index)
            follows_progress = history[-1:] == [job] and history[:-1] and history[-2].must_resume(index)
            if follows_progress and run.most_counted(index) in ([], [job]):
                last = history[-2]
                same_memory = job.size[0] == last.size[0] or memory_share_mib(job.vm) == memory_share_mib(last.vm)
                same = same_memory and (job.size[1:], job.vm.spot) == (last.size[1:], last.vm.spot)
                require(same, BOUNDED, "task", index, "made progress in", last.name.id, "and changed in", job.name.id)
                self._kernel.seen["a task resumes from its checkpoint"] += 1
