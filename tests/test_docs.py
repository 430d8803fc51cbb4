"""The examples in the README and the docs work as printed."""

import re
import shlex
from pathlib import Path

from callsheet.providers.config import load_providers

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


async def test_the_readmes_plan_and_commands(lab):
    sim = await lab.provider()
    providers, plan = blocks("README.md", "yaml")[:2]
    lab.write("providers.yaml", providers.replace("http://127.0.0.1:8099/v1", sim.base_url))
    lab.write("plan.yaml", plan)
    commands = re.findall(
        r"^\$ callsheet ((?:check|run|sql) .*)", "".join(blocks("README.md", "console")), re.MULTILINE
    )
    results = [await lab.cli(*shlex.split(command, comments=True)) for command in commands]
    assert [result.code for result in results] == [0, 0, 0]
    assert results[-1].out.count('{"failure_probability": ') == 4


async def test_the_manuals_plan_providers_and_queries(lab):
    lab.write("example.yaml", *blocks("docs/providers.md", "yaml"))
    assert load_providers(lab.folder / "example.yaml")["local"].concurrency == 8
    await lab.provider("local")
    assert (await lab.cli("run", lab.write("plan.yaml", *blocks("docs/plans.md", "yaml")))).code == 0
    assert [len(await lab.rows(query)) for query in blocks("docs/sql.md", "sql")] == [3, 2, 3, 4]
