"""`batchnlp train`."""

from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from batchnlp.cli import arguments
from batchnlp.cli.arguments import Precision


class Method(StrEnum):
    """The optimiser."""

    adam = "adam"
    sgd = "sgd"


def run(
    problem: arguments.Problem,
    theta: Annotated[
        str | None, Option(metavar="FILE", help="Scenarios, one per row. Without it, the defaults alone.")
    ] = None,
    x: Annotated[str | None, Option("--x", metavar="FILE", help="The point to start from.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write x: .npz, .npy, .h5 or .csv.")] = None,
    steps: Annotated[int, Option(min=0, metavar="N", help="The number of steps in all.")] = 1000,
    batch: Annotated[
        int | None, Option(min=1, metavar="N", help="Scenarios in a step. Without it, all of them.")
    ] = None,
    optimizer: Annotated[Method, Option(case_sensitive=False, help="The update rule.")] = Method.adam,
    lr: Annotated[float, Option(metavar="R", help="The learning rate.")] = 0.03,
    lr_decay: Annotated[float, Option(metavar="D", help="Step t has the rate R / (1 + D t).")] = 0.003,
    momentum: Annotated[float | None, Option(metavar="M", help="The momentum of sgd.")] = None,
    weight_decay: Annotated[float, Option(metavar="W", help="Add W x to the gradient.")] = 0.0,
    penalty: Annotated[float, Option(metavar="P", help="The weight of squared violations.")] = 10.0,
    seed: Annotated[int, Option(min=0, metavar="S", help="The seed of the mini-batches.")] = 0,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the state here, and resume if the file exists.")
    ] = None,
    checkpoint_every: Annotated[int, Option(min=1, metavar="N", help="Steps between checkpoints.")] = 100,
    shards: Annotated[int | None, Option(min=1, metavar="N", help="Cut each step into N parts.")] = None,
    workers: arguments.Workers = None,
    scheduler: arguments.Scheduler = None,
    formulation: arguments.Formulation = None,
    outages: arguments.Outages = False,
    parameters: arguments.Fields = None,
    option: arguments.Options = None,
    device: Annotated[str, Option(metavar="D", help="cpu, cuda, or a list such as cuda:0,cuda:1.")] = "cpu",
    dtype: Annotated[Precision, Option(case_sensitive=False, help="The precision.")] = Precision.float64,
    as_json: arguments.AsJson = False,
) -> None:
    """Optimise the mean objective over scenarios, with one x for all of them."""
    from batchnlp.cli.terminal import show, show_json
    from batchnlp.display import facts, progress_bar, sizes
    from batchnlp.scorecard.results import open_results, result_field
    from batchnlp.training import SGD, Adam, train

    if momentum is not None and optimizer is not Method.sgd:
        raise ValueError("--momentum needs --optimizer sgd")
    rates: dict[str, Any] = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay}
    rule = SGD(momentum=momentum or 0.0, **rates) if optimizer is Method.sgd else Adam(**rates)
    devices = arguments.comma_separated(device.lower()) or [device]
    bm = arguments.build(
        problem, arguments.problem_options(option, formulation, outages, parameters), devices[0], dtype
    )

    with progress_bar(True) as bar, ExitStack() as stack:
        if out:
            sources = {"x": x, "theta": theta, "checkpoint": checkpoint}
            append = stack.enter_context(open_results(out, bm, {"x": result_field(bm, "x", 1)}, sources))
        task = bar.add_task("Training", total=steps)
        result = train(
            bm,
            theta,
            optimizer=rule,
            steps=steps,
            batch_size=batch,
            x0=x,
            penalty=penalty,
            seed=seed,
            checkpoint=checkpoint,
            checkpoint_every=checkpoint_every,
            callback=lambda step, value: bar.update(task, completed=step, remark=f"objective {value:.6g}"),
            shards=shards,
            devices=devices if len(devices) > 1 else None,
            workers=workers,
            scheduler=scheduler,
        )
        if out:
            append({"x": result.x[None]})

    scenarios = result.y.shape[1]
    if as_json:
        figures = {"objective": result.objective, "violation": result.violation}
        counts = {"scenarios": scenarios, "steps": steps, "resumed_at": result.resumed_at}
        show_json({"problem": problem, **counts, **figures, "notes": result.notes})
        return
    rows = [
        ("Problem", problem),
        ("Size", f"{sizes(bm.nvar, bm.ncon, bm.npar)}; {dtype} on {device}"),
        ("Scenarios", f"{scenarios:,}"),
        ("Steps", f"{steps:,}" + (f", resumed at {result.resumed_at:,}" if result.resumed_at else "")),
        ("Mean objective", f"{result.objective:.8g}" + (f", from {result.history[0]:.8g}" if steps else "")),
    ]
    rows += [("Worst violation", f"{result.violation:.3g}")] if bm.ncon else []
    rows += [("Note", note) for note in result.notes]
    show(facts([*rows, ("Written", str(out) if out else "nothing; --out FILE keeps x")]))
