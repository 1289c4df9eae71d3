from normlab.sweeps import jobs
from normlab.sweeps.job_queue import JobQueue
from normlab.sweeps.jobs import Job
from normlab.sweeps.progress import SweepProgress
from support import configure


def test_a_half_finished_sweep_is_put_in_order_once(tmp_path, monkeypatch):
    def planned(plan, notify):
        return Job(plan.config, plan.path, reused=plan.config.depth > 100)

    weighed, base = [], configure(f"out={tmp_path}")
    monkeypatch.setattr(Job, "of", planned)
    monkeypatch.setattr(jobs, "step_cost", lambda config: weighed.append(config) or config.depth)
    queue = JobQueue([base.model_copy(update={"depth": depth}) for depth in range(1, 201)], SweepProgress())
    assert [job.config.depth for job in queue.waiting] == list(range(100, 0, -1))
    assert len(weighed) == 100
