"""The job with which each of the demo's stories begins."""

from rebatch.core.job.fields import JobJson


def demo_job(script: str, *, tasks: int = 1, spot: bool = False, **variables: str) -> JobJson:
    task_spec = {
        "runnables": [{"script": {"text": script}}],
        "computeResource": {"cpuMilli": "2000", "memoryMib": "4096"},
        "environment": {"variables": variables},
    }
    policy = {"machineType": "n2-custom-2-4096", "provisioningModel": "SPOT" if spot else "STANDARD"}
    return {
        "taskGroups": [{"taskCount": str(tasks), "taskSpec": task_spec}],
        "allocationPolicy": {"instances": [{"policy": policy}]},
        "logsPolicy": {"destination": "CLOUD_LOGGING"},
    }
