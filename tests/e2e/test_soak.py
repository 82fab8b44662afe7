import json
import subprocess
import sys

from tests.support.server import BINARY, ROOT


def test_a_short_soak():
    """The script fails on any wrong reply, and on any block or socket that is not given back."""
    sizes = ["--streams", "200", "--seconds", "2", "--slots", "8", "--length", "32"]
    command = [sys.executable, ROOT / "bench/soak.py", "--binary", BINARY, *sizes]
    figures = json.loads(subprocess.check_output(command))
    assert figures["crowd"]["endings"] == {"exact": 200}
    endings = figures["overload"]["endings"]
    assert {"exact", "refused", "disconnected", "bad request, refused"} <= set(endings)
    assert any(ending.startswith("stalled") for ending in endings)
