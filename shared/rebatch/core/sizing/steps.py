"""Applies a `Step`: the changes to a shape that a policy's `steps` or a person's replay ask for."""

from msgspec.structs import replace

from rebatch.core.machines.catalogue import ATTACHED_GPUS
from rebatch.core.machines.machine_types import machine, memory_share_mib
from rebatch.core.machines.placing import place, takes_platform
from rebatch.core.machines.regions import series_of, sold_in
from rebatch.core.model.shape import Shape, most_days
from rebatch.core.policy import Profile, Step
from rebatch.core.sizing.alternatives import with_gpu_model, without_flexibility
from rebatch.core.sizing.fit import fit, on_spot_if_required, requesting_its_vm_share, resize, with_own_gpus
from rebatch.core.sizing.picking import NoFit, describe_need
from rebatch.core.units import DAY_S, format_duration, format_mib

MAX_DISK_GB = 65_536


def apply_step(shape: Shape, step: Step, profile: Profile) -> Shape:
    """The fitted shape after the step. It may pass `limits.memory`, and its `spot` outranks `machines.on_demand`."""
    if shape.template or step.instance_template:
        return _on_template(shape, step)
    if step.spot is None and shape.on_demand and not profile.machines.on_demand:
        step = replace(step, spot=True)
    stepped = _on_machine(_set_terms(shape, step), step, profile)
    return on_spot_if_required(stepped, profile) if step.spot is None else stepped  # it may have left a reservation


def max_time_s(shape: Shape) -> int:
    return most_days(shape.provisioning) * DAY_S


def suits_a_template(step: Step) -> bool:
    """A job on a template can be given another time limit; and with another template, another request."""
    if step.instance_template:
        step = replace(step, instance_template=None, cpu_milli=None, memory_mib=None)
    return step == Step(time_limit_s=step.time_limit_s)


def _on_template(shape: Shape, step: Step) -> Shape:
    """rebatch cannot see into a template, so it can only swap it for another, and pass on the step's request."""
    if not shape.template:
        raise NoFit("the job does not run on an instance template, so it cannot take another: name a machine type")
    if not suits_a_template(step):
        raise NoFit(
            f"the instance template {shape.template} fixes the machine and its disks: "
            "name another template, as instance_template in the policy's steps or in a replay"
        )
    return replace(_set_request(_set_terms(shape, step), step), template=step.instance_template or shape.template)


def _on_machine(shape: Shape, step: Step, profile: Profile) -> Shape:
    if step.gpu_type and step.gpus == 0:
        raise NoFit(f"a GPU count of 0 cannot go with the model {step.gpu_type}: leave one of them out")
    if step.machine_type:
        return _on_named_machine(without_flexibility(shape), step, step.machine_type, profile)
    had = with_own_gpus(shape)
    if step.gpu_type and step.gpu_type != had.gpu_type:
        if step.cpu_milli or step.memory_mib:  # these replace the task's share of its old machine, even if lower
            had = replace(requesting_its_vm_share(had), cpu_milli=had.cpu_milli, machine_type="", gpu_type="")
        return with_gpu_model(_set_request(had, step), step.gpu_type, profile)
    if step.cpu_milli is None and step.memory_mib is None and step.gpus in (None, had.gpus):
        return fit(shape, profile)
    asked = _set_request(requesting_its_vm_share(shape), step)
    return resize(asked, profile, lowered=asked.memory_mib < shape.memory_mib or asked.cpu_milli < shape.cpu_milli)


def _set_terms(shape: Shape, step: Step) -> Shape:
    if step.boot_disk_gb is not None:
        if step.boot_disk_gb > MAX_DISK_GB:
            raise NoFit(f"a disk holds at most {MAX_DISK_GB:,} GB: ask for less")
        shape = replace(shape, boot_disk_gb=step.boot_disk_gb)
    if step.spot is not None and step.spot != shape.spot:
        shape = replace(shape, provisioning="SPOT" if step.spot else "STANDARD")
    if step.spot is not None:
        shape = replace(shape, left_spot=False)
    if step.time_limit_s is not None:
        if step.time_limit_s > max_time_s(shape):
            raise NoFit(f"Batch runs this job for at most {format_duration(max_time_s(shape))}: ask for less")
        shape = replace(shape, time_limit_s=step.time_limit_s)
    return shape


def _set_request(shape: Shape, step: Step) -> Shape:
    gpus = shape.gpus if step.gpus is None else step.gpus
    return replace(
        shape,
        cpu_milli=step.cpu_milli or shape.cpu_milli,
        memory_mib=step.memory_mib or shape.memory_mib,
        gpus=gpus,
        gpu_type=shape.gpu_type if gpus else "",
    )


def _on_named_machine(shape: Shape, step: Step, name: str, profile: Profile) -> Shape:
    """Whoever names a machine chooses its GPUs and its CPU platform with it."""
    found = machine(name)
    if found is None:
        raise NoFit(f"{name!r} is not a machine type that rebatch knows: name one like n2-highmem-8")
    if not sold_in(name, shape.region) and series_of(name) != series_of(shape.machine_type):
        raise NoFit(f"{name} is not sold in {shape.region}: name another")
    if step.gpu_type and step.gpu_type not in (ATTACHED_GPUS if found.family == "n1" else (found.gpu_type,)):
        raise NoFit(f"{name} cannot have the GPU {step.gpu_type}: name only one of them")
    shape = _set_request(with_own_gpus(replace(shape, rejected=())), step)
    if found.gpus and step.gpus != 0:
        shape = replace(shape, gpus=step.gpus or found.gpus, gpu_type=found.gpu_type)
    elif found.family == "n1" and (shape.gpus or step.gpu_type):
        shape = replace(shape, gpus=shape.gpus or 1, gpu_type=step.gpu_type or shape.gpu_type or "nvidia-tesla-t4")
    if not takes_platform(shape, found, shape.min_cpu_platform):
        shape = replace(shape, min_cpu_platform="")
    placed = place(shape, found)
    if isinstance(placed, str):
        size = f"{found.cpus} vCPU, {format_mib(found.memory_mib)}"
        raise NoFit(f"{name} ({size}) {placed} for a task of {describe_need(shape)}: name another, or ask for less")
    return fit(replace(placed, memory_mib=step.memory_mib or memory_share_mib(placed)), profile)
