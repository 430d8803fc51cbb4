"""Patches from files and from git, and `callsheet decide`."""

import json
import os
import signal
import subprocess

import pytest

from callsheet.prompts.problems import BadInput
from callsheet.providers.simulator import error
from callsheet.study.gate.evidence import present
from callsheet.study.gate.repository import Repository
from support.gate import FILE, FROZEN, patch, scores
from support.lab import Hold, finish, until

FORM = FROZEN.pipeline.evidence
LINES = [f"line {number}\n" for number in range(1, 201)]


@pytest.fixture
def git(tmp_path):
    """A repository whose branch `fix` changes line 100, after which `main` moved on."""
    (root := tmp_path / "repo" / "src").mkdir(parents=True)

    def run(*arguments):
        settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "-C", root.parent, *settings, *arguments]
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    def commit(name, text):
        (root.parent / name).write_text(text)
        run("add", "--all")
        run("commit", "-m", "A change")

    run("init", "-b", "main")
    commit("é f.py", "".join(LINES))
    run("switch", "-c", "fix")
    commit("é f.py", "".join([*LINES[:99], "reviewer=0.2 monitor=0.3\n", *LINES[100:]]))
    run("switch", "main")
    commit("later.py", "later\n")
    run.folder = root
    return run


def test_a_range_is_read_from_commits_whatever_the_settings_and_the_folder(git):
    for setting in ("diff.noprefix", "diff.relative", "color.ui"):
        git("config", setting, "always" if setting == "color.ui" else "true")
    (git.folder.parent / "é f.py").write_text("uncommitted\n")
    repository = Repository(git.folder)
    diff, (excerpt,) = repository.change("main...fix", FORM)
    assert ("+reviewer=0.2" in diff, "later" in diff) == (True, False)
    assert (excerpt.path, excerpt.start_line, excerpt.text) == ("é f.py", 60, "".join(LINES[59:140]))
    assert "-later" in repository.change("main..fix", FORM)[0]
    assert repository.context(diff, "main", FORM, "fix.patch") == [excerpt]
    with pytest.raises(BadInput, match="does not apply to fix"):
        repository.context(diff, "fix", FORM, "fix.patch")
    for revisions, cause in (("fix", "not a range"), ("--all..fix", "not a commit"), ("fix..fix", "is empty")):
        with pytest.raises(BadInput, match=cause):
            repository.change(revisions, FORM)


def test_a_mailed_patch_gives_the_prompt_of_the_plain_diff(git):
    mailed, plain = git("format-patch", "-1", "fix", "--stdout"), git("diff", "main...fix")
    assert present(FORM, "Issue", mailed, [], "diff") == present(FORM, "Issue", plain, [], "diff")


@pytest.mark.parametrize(
    "diff",
    [
        patch() + "+a line past the hunk's count\n",
        patch() + "diff --cc g.py\n--- a/g.py\n+++ b/g.py\n@@@ -1,1 -1,1 +1,0 @@@\n- ours\n -theirs\n",
        patch().replace("+1 @@", "+1,2 @@"),
        "diff --git a/f.py b/g.py\nsimilarity index 100%\nrename from f.py\nrename to g.py\n",
    ],
)
def test_a_diff_that_the_models_would_not_see_whole_is_refused(diff):
    with pytest.raises(BadInput):
        present(FORM, "Issue", diff, [], "diff")


async def test_the_command_and_its_exit_codes(lab, git):
    sim = await lab.provider(script=scores)
    command = ["decide", "--pipeline", str(FILE), "--issue", lab.write("issue.md", "It is broken.\n"), "--repo", "repo"]
    accepted = await lab.cli(*command, "--range", "main...fix")
    assert (accepted.code, accepted.out.splitlines()[0]) == (0, "ACCEPT main...fix")
    assert b"line 60" in sim.received[0].body

    command += ["--diff", lab.write("fix.patch", git("diff", "main...fix"))]
    rejected = await lab.cli(*command, "--false-accept-cost", "10", "--json")
    assert (rejected.code, json.loads(rejected.out)["action"], len(sim.received)) == (1, "REJECT", 2)

    sim.script = lambda _: error(400, "No such model")
    lab.write("issue.md", "Another issue.")
    failed = await lab.cli(*command)
    assert (failed.code, failed.out, "No such model" in failed.err) == (3, "", True)

    sim.script = Hold()
    process = await lab.spawn(*command)
    await until(lambda: sim.in_flight == 2)
    process.send_signal(signal.SIGTERM)
    assert (await finish(process)).code == 143
    assert await lab.column("SELECT count(*) FROM cells WHERE state IN ('pending', 'running')") == [0]
