"""What a task's GPUs allow. They are most of its price, so it gets no more of them than someone has asked for."""

import sys
from math import ceil

from rebatch.core.machines.catalogue import ATTACHED_GPUS, GPU_MEMORY_GIB
from rebatch.core.machines.machine_types import gpu_part, machine, machines_with
from rebatch.core.model.shape import Shape
from rebatch.core.policy import Machines


def gpu_gib(gpu_type: str) -> int:
    """The memory of one GPU, or 0 for a model that the catalogue does not know."""
    return GPU_MEMORY_GIB.get(gpu_type.removesuffix("-vws"), 0)


def own_gpu_gib(shape: Shape) -> int:
    return int(gpu_gib(shape.gpu_type) * gpu_part(shape))


def later_gpus(shape: Shape, rules: Machines) -> list[str]:
    """The models of `machines.gpus` that come after the shape's own; for a model not listed, those no smaller."""
    if not shape.gpus:
        return []
    if shape.gpu_type in rules.gpus:
        later = rules.gpus[rules.gpus.index(shape.gpu_type) + 1 :]
    else:
        later = tuple(model for model in rules.gpus if gpu_gib(model) >= own_gpu_gib(shape))
    return [model for model in later if gpu_gib(model) > shape.outgrown_gpu_gib]


def adds_gpus(asked: Shape, option: Shape) -> bool:
    """Whether the option's VM has more GPUs, or more of one. They are sold in powers of two, so 3 may become 4."""
    if option.gpu_type == asked.gpu_type and gpu_part(option) > gpu_part(asked):
        return True
    return option.gpus >= max(2 * asked.gpus, 1)


def most_memory_mib(shape: Shape) -> int:
    """The most host memory that a task can have with the GPUs that it has.

    Fewer tasks may share a VM, but only while no task gains a GPU by that.
    """
    if shape.gpu_type in ATTACHED_GPUS:
        hosts = [(count, gib * 1024) for count, (_, gib) in ATTACHED_GPUS[shape.gpu_type].caps.items()]
    elif (own := machine(shape.machine_type)) and own.gpu_part < 1:
        hosts = [(own.gpus, own.memory_mib)]
    else:
        hosts = [(vm.gpus, vm.memory_mib) for vm in machines_with(shape.gpu_type)]
    if not (hosts and shape.gpus):
        return sys.maxsize
    fewest_tasks = ceil(shape.gpus / ceil(shape.gpus / shape.tasks_per_vm))
    return max((mib for count, mib in hosts if shape.gpus <= count < 2 * shape.gpus), default=0) // fewest_tasks
