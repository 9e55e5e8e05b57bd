"""A second torch device for a machine with no GPU. It computes on the CPU, and refuses what a GPU would refuse.

It shows where tensors live, and nothing about speed or a GPU's numerics. `install` changes torch for the rest of the
process, so the stand-in needs a process of its own.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from tests.devices.kernels import missing_on

NAME = "standin"
aten = torch.ops.aten

# The argument that may be on the CPU while the others are on a GPU. Tensors with no dimensions may be so anywhere.
_CPU_ARGUMENT = {"index": 1, "index_put": 1, "index_put_": 1, "_index_put_impl_": 1, "_pack_padded_sequence": 1}


class _Backend(_DummyBackendModule):
    """What torch knows as `torch.standin`. Like a GPU, it has a random generator apart from the CPU's."""

    def __init__(self) -> None:
        self.imitates, self.operations, self._generator = "MPS", 0, torch.Generator()

    def manual_seed_all(self, seed: int) -> None:
        self._generator.manual_seed(seed)

    def get_rng_state(self, device: Any = None) -> Tensor:
        return self._generator.get_state()

    def set_rng_state(self, state: Tensor, device: Any = None) -> None:
        self._generator.set_state(state)

    def synchronize(self, device: Any = None) -> None:
        """Every operation has finished by the time that it returns."""

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16]

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Lend this generator's state to the CPU's, which does the work."""
        held = torch.get_rng_state()
        torch.set_rng_state(self.get_rng_state())
        try:
            yield
        finally:
            self.set_rng_state(torch.get_rng_state())
            torch.set_rng_state(held)


backend = _Backend()
_libraries: list[torch.library.Library] = []  # A library's kernels last only as long as it does.


def install() -> None:
    """Make `standin` a device, which imitates MPS."""
    # transformers takes any accelerator as a reason to fetch kernels from the Hub.
    os.environ["USE_HUB_KERNELS"] = "0"
    _setup_privateuseone_for_python_backend(NAME, backend)
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    # These are reached with no tensor of ours among the arguments, or while torch ignores tensor subclasses.
    for operation in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_out, aten.eye.m_out):
        library.impl(operation, partial(_run, operation), "PrivateUse1")
    library.impl(
        "_copy_from", lambda source, to, non_blocking=False: _run(aten.copy_.default, to, source), "PrivateUse1"
    )
    # torch expects fused recurrent cells of this kind of backend. MPS and CUDA each have their own way.
    library.impl("_thnn_fused_gru_cell", _gru_cell, "AutogradPrivateUse1")
    library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
    torch.autograd.set_multithreading_enabled(False)


@contextmanager
def imitating(name: str) -> Iterator[None]:
    """Refuse what "MPS" or "CUDA" would."""
    before, backend.imitates = backend.imitates, name
    try:
        yield
    finally:
        backend.imitates = before


class StandInTensor(Tensor):
    """A tensor that says it is on the stand-in, and keeps its values in a CPU tensor."""

    on_cpu: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, on_cpu: Tensor) -> "StandInTensor":
        if on_cpu.dtype == torch.float64 and backend.imitates == "MPS":
            raise TypeError("MPS has no float64")
        tensor = Tensor._make_wrapper_subclass(
            cls, on_cpu.shape, on_cpu.stride(), on_cpu.storage_offset(), dtype=on_cpu.dtype, device=_device()
        )
        tensor.on_cpu = on_cpu
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        return _run(operation, *arguments, **(keywords or {}))

    def tolist(self) -> Any:
        return self.on_cpu.tolist()

    def __repr__(self) -> str:
        return f"{NAME}({self.on_cpu})"

    # With these two, `Module.to` moves a parameter in place, as it does to a GPU.
    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["on_cpu"], None

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Tensor], *_: Any) -> "StandInTensor":
        return StandInTensor(parts["on_cpu"])


class _Traits(NamedTuple):
    name: str  # As in native_functions.yaml
    is_composite: bool
    is_random: bool
    is_view: bool
    cpu_argument: int | None


@cache
def _traits(operation: Any) -> _Traits:
    name = operation.name().removeprefix("aten::")
    composite = operation.has_kernel_for_dispatch_key("CompositeImplicitAutograd")
    random = torch.Tag.nondeterministic_seeded in operation.tags
    return _Traits(name, composite, random, operation.is_view, _CPU_ARGUMENT.get(name.partition(".")[0]))


@cache
def _device() -> torch.device:
    return torch.device(NAME, 0)


def _run(operation: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Refuse the operation if a GPU would, and otherwise run it on the CPU."""
    traits = _traits(operation)
    if traits.is_composite:  # In inference mode these arrive whole, and it is their parts that need kernels.
        return operation.decompose(*arguments, **keywords)
    if traits.name in missing_on(backend.imitates):
        raise NotImplementedError(f"{backend.imitates} has no kernel for {traits.name}")
    backend.operations += 1
    given: dict[int, StandInTensor] = {}

    def unwrap(may_be_on_cpu: bool, value: Any) -> Any:
        if isinstance(value, StandInTensor):
            given[id(value.on_cpu)] = value
            return value.on_cpu
        if isinstance(value, torch.Generator) or (isinstance(value, Tensor) and value.dim() and not may_be_on_cpu):
            raise RuntimeError(f"{traits.name} expected all tensors on one device, but found {NAME} and cpu")
        return value

    copies, stays = traits.name == "copy_", keywords.get("device") is None or keywords["device"].type == NAME
    plain = [_map(partial(unwrap, copies or at == traits.cpu_argument), value) for at, value in enumerate(arguments)]
    named = {key: _map(partial(unwrap, False), value) for key, value in keywords.items()}
    if "device" in named:
        named["device"] = torch.device("cpu")
    if traits.is_random:
        with backend.drawing():
            result = operation(*plain, **named)
    else:
        result = operation(*plain, **named)

    def wrap(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if (changed := given.get(id(value))) is None:
            return StandInTensor(value)
        if changed.shape != value.shape or changed.stride() != value.stride():
            _copy_shape(changed)
        return changed

    if copies:
        return arguments[0]
    if not stays:
        return result
    if traits.name == "_pack_padded_sequence":
        return wrap(result[0]), result[1]  # The batch sizes stay on the CPU.
    if traits.is_view and torch.is_inference_mode_enabled() and not arguments[0].is_inference():
        with torch.inference_mode(False):  # A view shares the version counter of its base.
            return _map(wrap, result)
    return _map(wrap, result)


def _map(change: Callable[[Any], Any], value: Any) -> Any:
    return [change(part) for part in value] if isinstance(value, list | tuple) else change(value)


def _copy_shape(tensor: StandInTensor) -> None:
    """Follow an operation such as `squeeze_` or `resize_`, which has changed the shape of the CPU tensor."""
    held = tensor.on_cpu
    with torch.utils._mode_utils.no_dispatch(), torch._C._IncludeDispatchKeyGuard(torch._C.DispatchKey.Meta):
        tensor.set_(StandInTensor(held).untyped_storage(), held.storage_offset(), held.shape, held.stride())


def _gru_cell(inputs: Tensor, hidden: Tensor, state: Tensor, *biases: Tensor) -> tuple[Tensor, Tensor]:
    (reset, keep, new), (by_reset, by_keep, by_new) = (inputs + biases[0]).chunk(3, 1), (hidden + biases[1]).chunk(3, 1)
    proposed = torch.addcmul(new, (reset + by_reset).sigmoid(), by_new).tanh()
    return torch.lerp(proposed, state, (keep + by_keep).sigmoid()), state.new_empty(0)


def _lstm_cell(inputs: Tensor, hidden: Tensor, cell: Tensor, *biases: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    admit, keep, new, show = sum(biases, inputs + hidden).chunk(4, 1)
    cell = torch.addcmul(keep.sigmoid() * cell, admit.sigmoid(), new.tanh())
    return show.sigmoid() * cell.tanh(), cell, cell.new_empty(0)
