"""Prometheus metrics for the whole fleet, from the ledger's running totals."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import get_args

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from callsheet.ledger.overview import Overview, ProviderState
from callsheet.ledger.quota import LATENCY_BOUNDS_S
from callsheet.ledger.status import PlanState
from callsheet.providers.limits import Limits
from callsheet.providers.outcomes import Outcome


def exposition(overview: Overview) -> bytes:
    return generate_latest(_Scrape(overview))


@dataclass
class _Scrape(Collector):
    overview: Overview

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("callsheet_workers", "Live workers.", self.overview.workers)
        cells = GaugeMetricFamily("callsheet_cells", "Cells of all plans.", labels=["state"])
        for state, count in self.overview.cells:
            cells.add_metric([state], count)
        yield cells
        yield from self._plans()
        yield from self._totals()
        yield from self._providers()

    def _plans(self) -> Iterator[Metric]:
        cells = GaugeMetricFamily("callsheet_plan_cells", "Cells of a plan.", labels=["plan", "state"])
        states = GaugeMetricFamily("callsheet_plan_state", "1 for the plan's state.", labels=["plan", "state"])
        money = GaugeMetricFamily(
            "callsheet_plan_usd", "A plan's budget and what counts against it.", labels=["plan", "kind"]
        )
        for plan in self.overview.plans:
            for kind, usd in [
                ("budget", plan.budget_usd),
                ("committed", plan.committed_usd),
                ("spent", plan.spend_usd),
            ]:
                if usd is not None:
                    money.add_metric([plan.name, kind], float(usd))
            for state, count in plan.cells:
                cells.add_metric([plan.name, state], count)
            for state in get_args(PlanState):
                states.add_metric([plan.name, state], state == plan.state)
        yield from (cells, states, money)

    def _totals(self) -> Iterator[Metric]:
        attempts = CounterMetricFamily("callsheet_attempts", "Attempts that ended.", labels=["provider", "outcome"])
        tokens = CounterMetricFamily("callsheet_tokens", "Tokens as reported.", labels=["provider", "direction"])
        cost = CounterMetricFamily("callsheet_cost_usd", "Cost of the attempts with a price.", labels=["provider"])
        sums: dict[str, Counter[str]] = {provider.name: Counter() for provider in self.overview.providers}
        for row in self.overview.totals:
            sums[row["provider"]].update({key: row[key] for key in ("input_tokens", "output_tokens", "cost_usd")})
            sums[row["provider"]][row["outcome"]] = row["attempts"]
        for name, total in sums.items():
            for outcome in Outcome:
                attempts.add_metric([name, outcome.value], float(total[outcome]))
            for direction in ("input", "output"):
                tokens.add_metric([name, direction], float(total[f"{direction}_tokens"]))
            cost.add_metric([name], float(total["cost_usd"]))
        yield from (attempts, tokens, cost)

    def _providers(self) -> Iterator[Metric]:
        by_name: dict[str, list[ProviderState]] = defaultdict(list)
        for provider in self.overview.providers:
            by_name[provider.name].append(provider)
        labels = ["provider"]
        in_flight = GaugeMetricFamily("callsheet_provider_in_flight", "Calls that hold a slot.", labels=labels)
        paused = GaugeMetricFamily("callsheet_provider_paused", "1 if it or a model of it is paused.", labels=labels)
        limits = GaugeMetricFamily("callsheet_provider_limit", "Configured limits.", labels=[*labels, "limit"])
        latency = HistogramMetricFamily("callsheet_reply_seconds", "Time to a model's answer.", labels=labels)
        for name, states in by_name.items():
            in_flight.add_metric([name], sum(state.quota.in_flight for state in states))
            paused.add_metric([name], states[-1].is_paused)
            for limit in Limits.model_fields:
                if value := getattr(states[-1].config, limit):
                    limits.add_metric([name, limit], value)
            counts = accumulate(map(sum, zip(*(state.quota.latency_counts for state in states), strict=True)))
            buckets = list(zip([*(str(float(bound)) for bound in LATENCY_BOUNDS_S), "+Inf"], counts, strict=True))
            latency.add_metric([name], buckets, sum(state.quota.latency_sum_s for state in states))
        yield from (in_flight, paused, limits, latency)
