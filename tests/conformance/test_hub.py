"""A download from the real hub, compared with what huggingface_hub makes of the same model."""

import filecmp
import os
import subprocess
from pathlib import Path

from huggingface_hub import hf_hub_download, scan_cache_dir

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROBE = Path(os.environ.get("SLUICE_BUILD", "build")) / "tests" / "hub_probe"


def test_same_files_and_layout(tmp_path):
    output = subprocess.check_output([PROBE, MODEL, "--download-dir", tmp_path], text=True)
    snapshot = Path(output.strip())
    assert (snapshot / "model.safetensors").exists()
    for ours in snapshot.iterdir():
        theirs = Path(hf_hub_download(MODEL, ours.name, revision=snapshot.name))
        assert os.readlink(ours) == os.readlink(theirs)
        assert filecmp.cmp(ours, theirs, shallow=False)
    assert scan_cache_dir(tmp_path).warnings == []
