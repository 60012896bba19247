"""Google's quotas of calls, for an emulator's `faults.hook`."""

from google.api_core.exceptions import ResourceExhausted


def quota(world, per_minute, *methods):
    """Refuses a call of one of these methods if so many were let through in the last minute."""
    times = []

    def spend(method, request):
        if method in methods:
            times[:] = [at for at in times if at > world.now - 60]
            if len(times) >= per_minute:
                raise ResourceExhausted(f"Quota exceeded for {method}.")
            times.append(world.now)

    return spend
