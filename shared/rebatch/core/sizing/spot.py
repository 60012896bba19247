"""When rebatch itself may take a task off Spot, and keep it off. A step or a replay is not bound by this."""

from msgspec.structs import replace

from rebatch.core.machines.machine_types import size_of, usd_per_task_hour
from rebatch.core.machines.placing import sold_on_demand
from rebatch.core.model.shape import Shape
from rebatch.core.policy import Profile
from rebatch.core.units import format_usd


def why_on_spot(shape: Shape, profile: Profile) -> str:
    """Why rebatch may not run this fitted shape on demand. Empty if it may."""
    if not profile.machines.on_demand:
        return "machines.on_demand is false"
    if not sold_on_demand(shape.gpu_type, shape.gpus):
        return f"{shape.machine_type} is not sold on demand"
    if (limit := profile.limits.on_demand_usd_per_hour) is None:
        return ""
    if not size_of(shape.machine_type):
        return f"the price of {shape.machine_type} is not known (limits.on_demand_usd_per_hour)"
    if (more := usd_per_task_hour(off_spot(shape)) - usd_per_task_hour(back_on_spot(shape))) > limit:
        return f"on demand it would cost {format_usd(more)} an hour more (limits.on_demand_usd_per_hour)"
    return ""


def off_spot(shape: Shape) -> Shape:
    return replace(shape, provisioning="STANDARD", left_spot=True)


def back_on_spot(shape: Shape) -> Shape:
    return replace(shape, provisioning="SPOT", left_spot=False)


def within_spot_rule(shape: Shape, profile: Profile) -> Shape:
    """A task that rebatch took off Spot goes back if it may not stay off, as on a larger machine or a VM of its own."""
    return back_on_spot(shape) if shape.left_spot and why_on_spot(shape, profile) else shape
