"""`batchnlp bench`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from batchnlp.cli import arguments
from batchnlp.cli.arguments import Precision

if TYPE_CHECKING:
    from batchnlp import BatchModel
    from batchnlp.timing import Cpu

# Each method's arguments after x and θ, and the size of each.
_METHODS = {
    "objective": {},
    "objective_gradient": {},
    "constraints": {},
    "constraints_jacobian": {},
    "constraints_jprod": {"v": "nvar"},
    "constraints_jtprod": {"v": "ncon"},
    "lagrangian_gradient": {"y": "ncon"},
    "lagrangian_hessian": {"y": "ncon"},
    "lagrangian_hprod": {"y": "ncon", "v": "nvar"},
    "constraint_violations": {},
    "bound_violations": {},
}
_WARM_UP_SECONDS = 0.2


def run(
    problem: arguments.Problem,
    batch: Annotated[
        list[str] | None, Option(metavar="N,…", help="The batch sizes.  [default: 1,64,1024]")
    ] = None,
    method: Annotated[
        list[str] | None, Option(metavar="NAMES", help="The methods, separated by commas. Without it, all.")
    ] = None,
    formulation: arguments.Formulation = None,
    outages: arguments.Outages = False,
    parameters: arguments.Fields = None,
    option: arguments.Options = None,
    device: arguments.Device = "cpu",
    dtype: Annotated[Precision, Option(case_sensitive=False, help="The precision.")] = Precision.float64,
    as_json: arguments.AsJson = False,
) -> None:
    """Time each method on this machine.

    The times are medians, once the kernels are compiled, with inputs and outputs already on the device.
    """
    from batchnlp import TooLargeError
    from batchnlp.cli.terminal import show_json
    from batchnlp.display import progress_bar
    from batchnlp.kernels.devices import open_device
    from batchnlp.timing import DEVICES

    batches = _batch_sizes(arguments.comma_separated(",".join(batch or ["1,64,1024"])))
    methods = list(dict.fromkeys(arguments.comma_separated(",".join(method or _METHODS).lower())))
    if not methods or not set(methods) <= _METHODS.keys():
        raise ValueError(f"--method takes some of {', '.join(_METHODS)}; got {','.join(method or [])!r}")
    bm = arguments.build(
        problem, arguments.problem_options(option, formulation, outages, parameters), device, dtype
    )
    timings: list[dict[str, Any]] = []
    notes = []
    with open_device(bm.resolved_device).scope(), progress_bar(True) as bar:
        clock = DEVICES[bm.device.partition(":")[0]]()
        hardware = clock.describe()
        for name in bar.track(methods, description="Timing"):
            try:
                timings += _timings(bm, name, batches, clock)
            except TooLargeError as error:
                notes.append(f"{name}: {error}")
    sizes = {"nvar": bm.nvar, "npar": bm.npar, "ncon": bm.ncon}
    document = {"problem": problem, **sizes, "device": device, "dtype": dtype, "hardware": hardware}
    (show_json if as_json else _show)(document | {"timings": timings, "notes": notes})


def _batch_sizes(texts: list[str]) -> list[int]:
    if not texts or not all(text.isdecimal() and text[0] != "0" for text in texts):
        raise ValueError(f"--batch takes whole numbers from 1, such as 1,64,1024; got {','.join(texts)!r}")
    return list(dict.fromkeys(map(int, texts)))


def _timings(bm: BatchModel, method: str, batches: list[int], clock: Cpu) -> Iterator[dict[str, Any]]:
    import numpy as np

    from batchnlp.scorecard.inputs import StartPoints
    from batchnlp.timing import rows_read

    rows, random = rows_read(bm.model, method), np.random.default_rng(0)
    for batch in batches:
        inputs = {"x": StartPoints(bm, batch, 0).read(0, batch).T, "theta": np.tile(bm.theta[:, None], batch)}
        inputs |= {name: random.random((getattr(bm, size), batch)) for name, size in _METHODS[method].items()}
        resident = {name: clock.xp.asarray(array, bm.dtype, order="C") for name, array in inputs.items()}
        out = getattr(bm, method)(**resident)
        if out.size == 0:  # such as the constraints of a model with none
            return
        call = partial(getattr(bm, method), **resident, out=out)
        clock.warm_up(call, _WARM_UP_SECONDS)
        seconds, bytes_read = clock.median(call), rows * batch * out.itemsize
        yield {
            "method": method,
            "batch": batch,
            "seconds": seconds,
            "instances_per_second": batch / seconds,
            "bytes": bytes_read + out.nbytes,
            "bandwidth_share": clock.transfer_time(bytes_read, out.nbytes) / seconds,
        }


def _show(document: dict[str, Any]) -> None:
    from batchnlp.cli.terminal import show
    from batchnlp.display import block_table, facts, printable, sizes

    size = sizes(document["nvar"], document["ncon"], document["npar"])
    machine = f"{document['dtype']} on {document['hardware']}"
    show(facts([("Problem", document["problem"]), ("Size", size), ("Machine", machine)]))
    rows = [
        [
            timing["method"],
            f"{timing['batch']:,}",
            f"{timing['seconds'] * 1e3:,.4f}",
            f"{timing['instances_per_second']:,.0f}",
            f"{timing['bytes'] / timing['seconds'] / 1e9:,.1f}",
            f"{timing['bandwidth_share']:.0%}",
        ]
        for timing in document["timings"]
    ]
    show(block_table(["Method", "batch", "ms", "instances/s", "GB/s", "of bandwidth"], rows))
    for note in document["notes"]:
        show("", printable(note))
