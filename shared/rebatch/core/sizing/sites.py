"""Where a run may go, and where it goes next."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from rebatch.core.machines.machine_types import pool_of
from rebatch.core.model.shape import Shape, Traits
from rebatch.core.model.shared_stats import STOCKOUTS, SharedState, Stat, quantile, waits_series
from rebatch.core.model.verdict import Verdict
from rebatch.core.policy import Profile, Site, patience_at
from rebatch.core.sizing.alternatives import other_families, with_gpu_models
from rebatch.core.sizing.fit import fit_in_new_region, on_spot_if_required
from rebatch.core.sizing.gpus import later_gpus
from rebatch.core.sizing.picking import NoFit
from rebatch.core.sizing.spot import off_spot, why_on_spot, within_spot_rule

ENOUGH_WAITS = 5
STOCKOUT_MEMORY_S = 300


class Outlook(NamedTuple):
    """What the choice of a site goes by."""

    profile: Profile
    sites: Sequence[Site]
    traits: Traits
    shared: SharedState
    succeeded: int = 0
    """How many of the run's tasks have."""
    now: float = 0
    memory_ceiling_mib: float = math.inf

    def allows(self, shape: Shape, option: Shape) -> bool:
        return option.memory_mib <= max(self.memory_ceiling_mib, shape.memory_mib)


def site_of(shape: Shape, sites: Sequence[Site]) -> Site | None:
    """The first site that matches the shape's region and zones."""
    for site in sites:
        if site.region == shape.region and (not site.zones or (shape.zones and set(shape.zones) <= set(site.zones))):
            return site
    return None


def patience_s(outlook: Outlook, shape: Shape) -> float:
    return patience_at(outlook.profile, next((site for site in outlook.sites if site.name == shape.site), None))


def usual_wait_s(site: Site, waits: Sequence[Stat]) -> float:
    return quantile(waits, 0.5) if len(waits) >= ENOUGH_WAITS else site.usual_wait_s


def place_of(shape: Shape) -> str:
    """The pool of machines that the shape draws on: what can be out of stock, and what a move leaves."""
    zones = ",".join(sorted(shape.zones)) or shape.region
    return f"{zones} {pool_of(shape)} {'spot' if shape.spot else 'on-demand'}"


def choose_site(outlook: Outlook, shape: Shape) -> Shape:
    """The shape, taken elsewhere only if its site is too slow for the run by now, or its machines are out of stock."""
    with suppress(NoFit):  # a job that the user started on demand, on a machine that has no Spot form
        shape = on_spot_if_required(shape, outlook.profile)
    if outlook.traits.why_pinned:
        return shape
    stocked_out = _stocked_out(outlook)
    suitable = _suitable_sites(outlook, shape)
    too_slow = _too_slow(outlook, shape, suitable)
    if not too_slow and place_of(shape) not in stocked_out:
        return shape
    elsewhere = list(_at_other_sites(outlook, shape, suitable))
    if elsewhere and too_slow:
        shape = next((s for s in elsewhere if place_of(s) not in stocked_out), elsewhere[0])
    if place_of(shape) not in stocked_out:
        return shape
    # A stockout that another run met is not reason enough for a dearer GPU: this one first queues for its patience.
    options = (*elsewhere, *(each for each in other_families(shape, outlook.profile) if outlook.allows(shape, each)))
    return next((option for option in options if place_of(option) not in stocked_out), shape)


def destination(outlook: Outlook, shape: Shape, verdict: Verdict, left: set[str], moves_left: int) -> Shape | None:
    """Where a job that has waited long enough goes: another site, else family, else GPU model, else on demand."""
    avoid = left | _stocked_out(outlook) | {place_of(shape)}
    with suppress(NoFit):
        shape = on_spot_if_required(shape, outlook.profile)
    moves = (within_spot_rule(option, outlook.profile) for option in _moves(outlook, shape, verdict, moves_left))
    return next((option for option in moves if place_of(option) not in avoid and outlook.allows(shape, option)), None)


def _moves(outlook: Outlook, shape: Shape, verdict: Verdict, moves_left: int) -> Iterator[Shape]:
    quota = verdict.quota
    if verdict.all_regions:
        return
    sites = _suitable_sites(outlook, shape)
    models = later_gpus(shape, outlook.profile.machines)
    other_gpus = list(_with_other_gpus(outlook, shape, models, sites)) if not quota or "GPU" in quota else []
    if len({option.gpu_type for option in other_gpus}) >= moves_left:  # each model gets a move before they are spent
        yield from other_gpus
    for option in _at_other_sites(outlook, shape, sites):
        if not (quota and option.region == shape.region):  # quotas are regional
            yield option
    if not quota or ("CPUS" in quota and not quota.startswith("PREEMPTIBLE")):  # all families share Spot's quota
        yield from other_families(shape, outlook.profile)
    yield from other_gpus
    if shape.spot and not shape.template and not why_on_spot(shape, outlook.profile):
        yield off_spot(shape)


def _with_other_gpus(outlook: Outlook, shape: Shape, models: list[str], sites: list[Site]) -> Iterator[Shape]:
    """Each model in turn, at every site that sells it: the quickest first, and of equals the first listed."""
    places = [shape if site.name == shape.site else _at(shape, site) for site in sites]
    for model in models:
        for place in places if shape in places else (shape, *places):
            yield from with_gpu_models(place, [model], outlook.profile)


def _at_other_sites(outlook: Outlook, shape: Shape, sites: Sequence[Site]) -> Iterator[Shape]:
    """The shape at each site that sells a machine for it with the same GPU model."""
    for site in sites:
        if site.name != shape.site:
            with suppress(NoFit):
                moved = _at(shape, site)
                moved = moved if site.region == shape.region else fit_in_new_region(moved, outlook.profile)
                if moved.gpu_type == shape.gpu_type and outlook.allows(shape, moved):
                    yield moved


def _suitable_sites(outlook: Outlook, shape: Shape) -> list[Site]:
    """The sites that can take the run and are quick enough for it, quickest first."""
    profile = outlook.profile
    sites = [site for site in outlook.sites if site.name == shape.site or _admits(outlook, site, shape)]
    sites.sort(key=lambda site: _wait_s(outlook, site))
    if sites and _in_a_hurry(outlook):
        sites = [site for site in sites if _wait_s(outlook, site) == _wait_s(outlook, sites[0])]
    return [
        site
        for site in sites
        if _wait_s(outlook, site) <= patience_at(profile, site)
        and (site.name == shape.site or _wait_s(outlook, site) <= profile.patience_s)
    ]


def _too_slow(outlook: Outlook, shape: Shape, suitable: Sequence[Site]) -> bool:
    """A place that the policy does not list has no known wait, so it is left only in a hurry."""
    return all(site.name != shape.site for site in suitable) and (bool(shape.site) or _in_a_hurry(outlook))


def _admits(outlook: Outlook, site: Site, shape: Shape) -> bool:
    traits = outlook.traits
    strands_network = site.region != shape.region and shape.subnetwork and not (site.network or site.subnetwork)
    welcome = not site.service_accounts or traits.service_account in site.service_accounts
    return welcome and not traits.why_pinned and not strands_network


def _at(shape: Shape, site: Site) -> Shape:
    moved = replace(shape, site=site.name, region=site.region, zones=site.zones, rejected=())
    if site.network or site.subnetwork:
        return replace(moved, network=site.network or shape.network, subnetwork=site.subnetwork)
    return moved


def _wait_s(outlook: Outlook, site: Site) -> float:
    return usual_wait_s(site, outlook.shared.series(waits_series(site.name)))


def _in_a_hurry(outlook: Outlook) -> bool:
    return outlook.succeeded / outlook.traits.task_count >= outlook.profile.hurry_after


def _stocked_out(outlook: Outlook) -> set[str]:
    return {stat.text for stat in outlook.shared.series(STOCKOUTS) if outlook.now - stat.at < STOCKOUT_MEMORY_S}
