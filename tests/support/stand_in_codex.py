"""Stands in for the Codex CLI. It notes how it was run in the file given first, and does what its prompt says."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

notes, *arguments = sys.argv[1:]
prompt = sys.stdin.read()
child = subprocess.Popen(["sleep", "600"])
with Path(notes).open("a") as file:
    seen = {"arguments": arguments, "prompt": prompt, "environment": dict(os.environ), "child": child.pid}
    seen["config"] = Path(os.environ["CODEX_HOME"], "config.toml").read_text()
    print(json.dumps(seen | {"folder": str(Path.cwd()), "files": list(map(str, Path().iterdir()))}), file=file)


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


if "crash" in prompt:
    sys.exit(f"error: unexpected argument, with {os.environ.get('CALLSHEET_CODEX_KEY')}")
emit("turn.started")
if "tool" in prompt:
    emit("item.started", item={"type": "command_execution"})
if "tool" in prompt or "hang" in prompt:
    time.sleep(600)
emit("item.completed", item={"type": "agent_message", "text": '{"p": 0.5}'})
emit("turn.completed", usage={"input_tokens": 9, "output_tokens": 3})
