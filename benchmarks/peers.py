"""The other tools, each in an environment of its own."""

import sys
from pathlib import Path

from processes import run

HERE = Path(__file__).resolve().parent
# They inherit no variable, so they can find neither a real key nor a proxy. These keep them from calling home.
_OFFLINE = {
    "SIMULATED_KEY": "none",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "TELEMETRY_ENABLED": "false",
    "CURATOR_DISABLE_RICH_DISPLAY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_DATASETS_OFFLINE": "1",
}


def version(peer: str) -> str:
    return _requirements(peer).read_text().split()[0]


def python_of(peer: str) -> Path:
    """Builds the environment when it is missing or out of date."""
    venv, wanted = HERE / ".peers" / peer, _requirements(peer).read_text()
    python, installed = venv / "bin" / "python", venv / "installed.txt"
    if not (python.exists() and installed.exists() and installed.read_text() == wanted):
        print(f"Installing {peer} in its own environment", file=sys.stderr)
        run([sys.executable, "-m", "venv", "--clear", venv])
        run([python, "-m", "pip", "install", "--quiet", "--requirement", _requirements(peer)])
        installed.write_text(wanted)
    return python


def environment(peer: str, home: Path) -> dict[str, str]:
    """A new `home` for each run, as Curator would answer from its cache."""
    # LiteLLM, which Curator installs too, ships the tokenizers that tiktoken would download.
    tokenizers = next((HERE / ".peers" / peer).glob("lib/*/site-packages/litellm/litellm_core_utils/tokenizers"), home)
    return _OFFLINE | {"HOME": str(home), "INSPECT_LOG_DIR": str(home / "logs"), "TIKTOKEN_CACHE_DIR": str(tokenizers)}


def _requirements(peer: str) -> Path:
    return HERE / "peer-requirements" / f"{peer}.txt"
