"""How Batch words a failure: its exit codes, its job events and its refusals. Logs are in `log_patterns`.

Case is ignored. These patterns run on `re`, so none repeats anything without a bound.
"""

from rebatch.core.diagnosis.log_patterns import any_of
from rebatch.core.model.verdict import Cause

BATCH_CODES = range(50_000, 60_000)
SIGKILL, SIGTERM, DOCKER_FAILED, NOT_FOUND, TIME_LIMIT = 137, 143, 125, 127, 50005

EXIT_CODES = {
    SIGKILL: (Cause.OUT_OF_MEMORY, "killed by SIGKILL, as when memory runs out"),
    50000: (Cause.INFRASTRUCTURE, "Batch knows no cause"),
    50001: (Cause.PREEMPTED, "the Spot VM was preempted"),
    50002: (Cause.INFRASTRUCTURE, "the VM stopped reporting to Batch"),
    50003: (Cause.INFRASTRUCTURE, "the VM was rebooted"),
    50004: (Cause.INFRASTRUCTURE, "the task was unresponsive"),
    TIME_LIMIT: (Cause.TIMEOUT, "the task ran past its time limit"),
    50006: (Cause.INFRASTRUCTURE, "the VM was recreated"),
}

REASONS = {
    "preempt": 50001,
    "no longer receives vm updates": 50002,
    "vm is rebooted": 50003,
    "cannot be canceled": 50004,
    "maximum runtime": TIME_LIMIT,
    "vm is recreated": 50006,
}
"""Batch's wording of its own codes, for an event that gives no code."""

USUAL_MEANINGS = {
    126: "the command could not be run",
    NOT_FOUND: "command not found",
    132: "illegal instruction",
    134: "aborted",
    135: "bus error",
    139: "segmentation fault",
    141: "broken pipe",
    143: "terminated",
}

# Job events

QUOTA = r"QUOTA_EXCEEDED|inadequate quotas|\bquota \S{1,80} exceeded"
CAPACITY = any_of(
    r"RESOURCE_POOL_EXHAUSTED|does not have enough resources|\bstock ?out\b",
    r"is currently unavailable in|insufficient capacity|RESOURCE_AVAILABILITY",
)
PASSING_EVENT = any_of(
    r"VMs? not functioning|INTERNAL_ERROR|\binternal error|backend ?error|SERVICE_UNAVAILABLE|Error 50[0234]\b",
    r"RATE_(LIMIT_)?EXCEEDED|rate ?limit ?exceeded|RESOURCE_NOT_READY",
)
AGENT_SILENT = r"agent reporting correctly"
MACHINE_REJECTED = any_of(
    r"MACHINE_TYPE_NOT_FOUND|No zone supports|/machineTypes/|\bmachine[ _]?(type|family|series)\b",
    r"features are not compatible",
)
"""In the message of a fault, these show that Batch objects to the machine type, alone or with its disks and GPUs."""

SETUP_FIXES = {
    AGENT_SILENT: (
        "Grant the job's service account roles/batch.agentReporter, and check that its VMs can reach Google's "
        "APIs and that their image is current."
    ),
    r"act ?as the|\bactAs\b|serviceAccountUser": (
        "Add the job's service account to job_service_accounts in rebatch's Terraform module, and apply it."
    ),
    r"constraints/|org(anization)? policy": (
        "Change the job to meet the organization policy, or ask for an exception to it."
    ),
    r"SERVICE_DISABLED|has not been used in project|API is (not enabled|disabled)": (
        "Enable the API that the message names."
    ),
    r"PERMISSION_DENIED|permission|Error 403": (
        "Grant the permission that the message names to the account that was refused."
    ),
    any_of(MACHINE_REJECTED, r"is not available|not compatible|cannot satisfy"): (
        "Choose a machine type, GPUs and disks that go together and are offered in the job's zones."
    ),
    r"NOT_FOUND|not found|does not exist": "Correct the name that the message gives, or create what it names.",
    r"Batch Error: code|(non-|no longer )retryable|creation failed|Error 400|invalid": (
        "Correct the job as the message says, and submit it again with --continue."
    ),
}
"""The fix for each fault in a job's set-up, by its words in an event or a refusal. The first that matches decides."""
