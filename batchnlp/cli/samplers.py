"""The samplers that the options of `batchnlp dataset` ask for."""

from __future__ import annotations

import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchnlp.cli.arguments import comma_separated

if TYPE_CHECKING:
    from batchnlp import Model


@dataclass(frozen=True)
class SamplerOptions:
    """Each has its name on the command line."""

    theta: str | None
    sampler: Path | None
    box: list[str]
    profile: str | None
    profile_column: str | None
    scale: str | None
    noise: float | None
    distribution: str | None
    vary: str | None
    perturb: list[str]
    permute_costs: bool
    reserves: str | None
    outages: bool
    outage_count: str | None

    def samplers(self, model: Model) -> list[Any]:
        """In the order function, boxes, scale or profile, generators, perturbations, outages."""
        from batchnlp.datasets import Scaled
        from batchnlp.problems import PermutedCosts, Reserves

        samplers = self._main()
        if not (samplers or self.theta) and model.npar:
            samplers = [Scaled()]
        samplers += [PermutedCosts()] if self.permute_costs else []
        samplers += [Reserves(*_numbers(self.reserves, "--reserves", "LOW,HIGH"))] if self.reserves else []
        for name, _, text in (item.rpartition("=") for item in self.perturb):
            (noise,) = _numbers(text, "--perturb", "NAME=NOISE")
            samplers.append(Scaled(1, 1, noise, parameters=[name.strip()]))
        return [*samplers, *self._outages(model)]

    def _main(self) -> list[Any]:
        """Those that take the place of the default scale."""
        from batchnlp.datasets import Box, Profile, Scaled

        samplers: list[Any] = []
        if self.sampler:
            function = runpy.run_path(str(self.sampler)).get("sample")
            if not callable(function):
                raise ValueError(f"{self.sampler} defines no function sample(rng)")
            samplers.append(function)
        if pairs := [box.rpartition("=") for box in self.box]:
            sides = {name.strip(): _numbers(text, f"--box {name}", "LOW,HIGH") for name, _, text in pairs}
            samplers.append(Box({name: (low, high) for name, (low, high) in sides.items()}))

        settings: dict[str, Any] = {"noise": self.noise, "distribution": self.distribution}
        settings |= {"parameters": self.vary and comma_separated(self.vary), "column": self.profile_column}
        if self.scale is not None:
            settings["low"], settings["high"] = _numbers(self.scale, "--scale", "LOW,HIGH")
        settings = {name: value for name, value in settings.items() if value is not None}
        if self.profile:
            return [*samplers, Profile(self.profile, **settings)]
        if self.profile_column:
            raise ValueError("--profile-column needs --profile")
        return [*samplers, Scaled(**settings)] if settings else samplers

    def _outages(self, model: Model) -> list[Any]:
        from batchnlp.datasets import conventions_of
        from batchnlp.problems import Outages

        if self.outage_count:
            counts = self.outage_count.split(",")
            if len(counts) > 2 or not all(count.strip().isdecimal() for count in counts):
                raise ValueError(f"--outage-count takes MOST or FEWEST,MOST, not {self.outage_count!r}")
            return [Outages(int(counts[-1]), int(counts[0]) if len(counts) == 2 else 1)]
        # A file or a function may set the statuses itself.
        return (
            list(conventions_of(model).samplers) if self.outages or not (self.sampler or self.theta) else []
        )


def _numbers(text: str, option: str, form: str) -> list[float]:
    count = form.count(",") + 1
    try:
        numbers = [float(item) for item in text.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != count:
        raise ValueError(
            f"{option} needs {'two numbers' if count > 1 else 'a number'} as {form}, not {text!r}"
        )
    return numbers
