"""What is valid in a policy, yet cannot do what its author meant."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from rebatch.core.machines.machine_types import FAMILIES, family_of, machine, machines_with
from rebatch.core.machines.placing import sold_on_demand
from rebatch.core.machines.regions import sold_in
from rebatch.core.model.verdict import QUEUE_CAUSES, Cause
from rebatch.core.policy import BUILT_IN_CAUSES, Policy, Profile, Site, Step, patience_at
from rebatch.core.policy.tightening import tighter, tightest_limits
from rebatch.core.sizing.fit import allowed
from rebatch.core.sizing.steps import suits_a_template
from rebatch.core.units import format_duration, format_mib


def policy_warnings(policy: Policy) -> list[str]:
    """One line each, with the place and the fix. What a profile merely inherits is reported once, for `defaults`."""
    *named, defaults = policy.profiles
    inherited = list(_settings(defaults, policy.sites))
    warnings = [*_unusable_sites(policy), *(f"defaults: {warning}" for warning in inherited)]
    for profile, rivals in zip(named, _rivals(named), strict=True):
        own = [*_shadowed(profile, rivals, policy), *_settings(profile, policy.sites)]
        warnings += [f"profile {profile.name}: {warning}" for warning in own if warning not in inherited]
    return warnings


def own_warnings(policy: Policy, labels: Mapping[str, str], settings: str) -> list[str]:
    """The warnings that a job's own settings add to those of its profile."""
    inherited = list(_settings(policy.profile_for(labels), policy.sites))
    own = _settings(policy.profile_for(labels, settings), policy.sites)
    return [warning for warning in own if warning not in inherited]


def _unusable_sites(policy: Policy) -> Iterator[str]:
    for site in policy.sites:
        longest = max(patience_at(profile, site) for profile in policy.profiles)
        if site.usual_wait_s > longest:
            whose = "every profile's" if site.patience_s is None else "its own"
            yield (
                f"site {site.name}: no profile can use it, as its usual wait of {format_duration(site.usual_wait_s)} "
                f"is above {whose} patience ({format_duration(longest)}): raise the patience, or remove the site"
            )


def _rivals(profiles: list[Profile]) -> Iterator[list[Profile]]:
    """For each profile, those that match all its jobs, itself included. Comparing thousands in pairs is slow."""
    uses = Counter(label for profile in profiles for label in profile.match.labels.items())
    by_rarest = defaultdict[tuple[str, str] | None, list[int]](list)
    for position, profile in enumerate(profiles):
        by_rarest[min(profile.match.labels.items(), key=uses.__getitem__, default=None)].append(position)
    for profile in profiles:
        likely = sorted(at for label in (None, *profile.match.labels.items()) for at in by_rarest[label])
        yield [profiles[at] for at in likely if profiles[at].match.covers(profile.match.labels)]


def _shadowed(profile: Profile, rivals: list[Profile], policy: Policy) -> Iterator[str]:
    if len(rivals) == 1:
        return
    stated, first = policy.statements[profile.name], rivals[0].name
    limits = tightest_limits([stated])
    if first != profile.name and (not limits or limits != stated):
        use = "only its limits are used" if limits else "it is never used"
        yield f"{use}, as profile {first} matches all its jobs first: move it above {first}"
    for key, own in limits.items():
        theirs = ((rival.name, policy.statements[rival.name].get(key, own)) for rival in rivals)
        if name := next((name for name, limit in theirs if tighter(key, own, limit).value != own.value), None):
            yield f"{key} is never used, as profile {name} has a tighter one for all its jobs: move that to defaults"


def _settings(profile: Profile, sites: tuple[Site, ...]) -> Iterator[str]:
    if sites and all(site.usual_wait_s > patience_at(profile, site) for site in sites):
        quickest = min(sites, key=lambda site: site.usual_wait_s)
        yield (
            f"no site meets its patience of {format_duration(profile.patience_s)}; the quickest, {quickest.name}, "
            f"usually takes {format_duration(quickest.usual_wait_s)}: raise the patience, or add a quicker site"
        )
    if not any(allowed(name, profile) for name in profile.machines.allow or FAMILIES):
        yield "no machine is allowed: take a family out of machines.deny, which wins over machines.allow"
    if profile.learn.shrink and not (profile.measure and profile.learn.first_attempt):
        yield "learn.shrink does nothing by itself: set measure and learn.first_attempt to true"
    for position, rule in enumerate(profile.rules):
        if "\xa0" in rule.log:
            yield f"rules[{position}].log has a no-break space, which a plain one does not match: retype its spaces"
    yield from _budgets(profile)
    yield from _gpu_list(profile, sites)
    deadline_s = profile.limits.queue_time_s
    if deadline_s is not None and deadline_s <= profile.patience_s and (sites or len(profile.machines.gpus) > 1):
        yield (
            f"limits.queue_time ({format_duration(deadline_s)}) ends a job's wait before its patience "
            f"({format_duration(profile.patience_s)}) lets it move: lower the patience"
        )
    for cause, remedy in profile.causes.items():
        for position, step in enumerate(remedy.steps):
            place = f"causes.{cause}.steps[{position}]"
            yield from (f"{place} {problem}" for problem in _step(step, profile))
        if len(remedy.steps) > remedy.retries:
            yield f"causes.{cause}.steps[{remedy.retries}] is never reached: raise retries to {len(remedy.steps)}"


def _budgets(profile: Profile) -> Iterator[str]:
    """A cause that the file does not mention is passed over: a low limit is meant to cap the built-in budgets."""
    most = profile.limits.attempts_per_task - 1
    for cause, remedy in profile.causes.items():
        if remedy.retries > most and cause not in QUEUE_CAUSES and remedy is not BUILT_IN_CAUSES[cause]:
            yield (
                f"causes.{cause}.retries is {remedy.retries}, but a task gets at most {most} retries: "
                f"raise limits.attempts_per_task to {remedy.retries + 1}, or lower retries to {most}"
            )


def _gpu_list(profile: Profile, sites: tuple[Site, ...]) -> Iterator[str]:
    models, moves = profile.machines.gpus, profile.causes[Cause.CAPACITY].retries
    for model in models:
        names = [vm.name for vm in machines_with(model)] or ["n1-standard-4"]  # the other models are attached to N1
        if not any(allowed(name, profile) for name in names):
            yield f"machines.gpus lists {model}, which needs {family_of(names[0])}: allow that family, or remove it"
        elif sites and not any(sold_in(name, site.region) for name in names for site in sites):
            yield f"machines.gpus lists {model}, which no site's region sells: add a site that does, or remove it"
    if len(models) > moves + 1:
        yield f"no stockout can move a job as far as {models[-1]}: raise causes.capacity.retries to {len(models) - 1}"


def _step(step: Step, profile: Profile) -> Iterator[str]:
    found = machine(step.machine_type or "")
    model, gpus = (found.gpu_type, found.gpus) if found else (step.gpu_type or "", step.gpus or 8)
    if step.spot is False and not sold_on_demand(model, gpus):
        yield f"asks for {found.name if found else model} on demand, which Google does not sell: remove `spot`"
    if step.instance_template and not suits_a_template(step):
        yield "can never be taken, as a template fixes the VM: give only cpus, memory and time_limit beside it"
    memory_mib, limit_mib = step.memory_mib or (found.memory_mib if found else 0), profile.limits.memory_mib
    if memory_mib > limit_mib:
        yield f"asks for {format_mib(memory_mib)}, above the limit of {format_mib(limit_mib)}: raise limits.memory"
    if step.spot is False and not profile.machines.on_demand:
        yield "asks for on-demand VMs, which machines.on_demand forbids: remove one of the two"
    if found and not allowed(found.name, profile):
        yield f"names {found.name}, which is not allowed: choose another type, or change machines.allow or deny"
    if found and (memory_mib > found.memory_mib or (step.cpu_milli or 0) > found.cpus * 1000):
        has = f"{found.cpus} vCPUs and {format_mib(found.memory_mib)}"
        yield f"asks for more than the {has} of {found.name}: ask for less, or choose a larger type"
