"""Why there is no decision."""

from typing import Literal

from callsheet.prompts.problems import Problem

Obstacle = Literal["failed", "paused", "no_worker", "budget", "timeout"]
OBSTACLE_HEADER = "Callsheet-Obstacle"
STATUSES: dict[Obstacle, int] = {"failed": 502, "paused": 503, "no_worker": 503, "budget": 402, "timeout": 504}


class Undecided(Exception):
    """A call gave no answer, so there is no action. Asking again makes only the calls that are missing."""

    def __init__(self, obstacle: Obstacle, problems: list[Problem]) -> None:
        super().__init__("no decision: " + "\n".join(map(str, problems)))
        self.obstacle = obstacle
        self.problems = problems
