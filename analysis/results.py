"""Everything an analysis found, by table, model and statistic."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from callsheet.analysis.bootstrap import Estimate, Statistic, average, intersection_union

Key = tuple[str, str, str]  # table, model, statistic


@dataclass
class Results:
    estimates: dict[Key, Estimate] = field(default_factory=dict)
    texts: dict[Key, str] = field(default_factory=dict)
    statistics: dict[Key, Statistic] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)

    def put(
        self, table: str, model: str, values: Mapping[str, Statistic | Estimate | float | str], variant: str = ""
    ) -> None:
        for name, value in values.items():
            key = (table, model, statistic_name(variant, name))
            if isinstance(value, str):
                self.texts[key] = value
            elif isinstance(value, Statistic):
                self.statistics[key] = value
                self.estimates[key] = value.estimate()
            else:
                self.estimates[key] = value if isinstance(value, Estimate) else Estimate(float(value))

    def get(self, table: str, model: str, statistic: str) -> Estimate:
        return self.estimates.get((table, model, statistic), Estimate())

    def of_every(self, table: str, models: Sequence[str], statistic: str) -> list[Statistic]:
        """Empty unless every model has the statistic, so that nothing is claimed for all on the strength of some."""
        keys = [(table, model, statistic) for model in models]
        return [self.statistics[key] for key in keys] if all(key in self.statistics for key in keys) else []

    def put_average(self, table: str, models: Sequence[str], name: str, *statistics: str) -> None:
        for statistic in statistics:
            if found := self.of_every(table, models, statistic):
                self.put(table, name, {statistic: average(found)})

    def put_joint_test(self, table: str, models: Sequence[str], name: str, *p_values: str) -> None:
        for statistic in p_values:
            joint = intersection_union(self.get(table, model, statistic).value for model in models)
            if not math.isnan(joint):
                self.put(table, name, {statistic: joint})


def statistic_name(variant: str, name: str) -> str:
    return f"{variant}_{name}" if variant else name
