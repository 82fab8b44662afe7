"""Models and configs as people save them either give the same answers or fail with the cause."""

import shutil
import subprocess

import pytest

from tests.support.server import BINARY, MODELS, PATIENCE, Server, copy_model, refusal

BOM = b"\xef\xbb\xbf"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
TEXT_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
]


def answer(app):
    return app.chat("Hi\nthere", temperature=0, max_tokens=6, logprobs=True)["choices"]


def test_saved_on_windows_and_linked_from_a_folder_with_spaces_and_accents(tmp_path):
    blobs = copy_model("llama3", tmp_path / "blobs")
    for name in TEXT_FILES:
        (blobs / name).write_bytes(BOM + (blobs / name).read_bytes().replace(b"\n", b"\r\n"))
    folder = tmp_path / "Mes modèles (été) [1]"
    folder.mkdir()
    for file in blobs.iterdir():
        (folder / file.name).symlink_to(f"../blobs/{file.name}")
    (tmp_path / "dernier modèle").symlink_to(folder)
    with Server("llama3") as plain, Server(f"{tmp_path}/dernier modèle/") as saved:
        assert answer(saved) == answer(plain)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_file_from_windows(tmp_path, encoding):
    config = tmp_path / "réglages du serveur.yaml"
    config.write_text("served-model-name: modèle\r\nmax-model-len: 64\r\n", encoding)
    with Server("llama", "--config", config) as app:
        (model,) = app.get("/v1/models").json()["data"]
    assert (model["id"], model["max_model_len"]) == ("modèle", 64)


DAMAGE = {
    "Git LFS pointer": lambda data: POINTER,
    "is empty": lambda data: b"",
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "partly written": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
}


@pytest.mark.parametrize(
    "name, cause",
    [(name, "Git LFS pointer") for name in [*TEXT_FILES, "model-00002-of-00003.safetensors"]]
    + [("chat_template.jinja", cause) for cause in ["is empty", "UTF-16", "partly written"]],
)
def test_a_damaged_file_is_named(tmp_path, name, cause):
    file = copy_model("llama3", tmp_path) / name
    file.write_bytes(DAMAGE[cause](file.read_bytes()))
    line = refusal(tmp_path)
    assert f"{name}: " in line
    assert cause in line


@pytest.mark.parametrize("suffix", [".aria2", ".crdownload"])
@pytest.mark.parametrize("name", ["model.safetensors", "llama.gguf"])
def test_an_unfinished_download_is_named(tmp_path, name, suffix):
    shutil.copy(MODELS.parent / "gguf/llama.gguf", copy_model("llama", tmp_path))
    (tmp_path / (name + suffix)).touch()
    if suffix != ".aria2":
        (tmp_path / name).unlink()
    line = refusal(tmp_path / name if name.endswith(".gguf") else tmp_path)
    assert f"{name}: its download has not finished, as {name}{suffix} shows" in line


def test_what_an_earlier_download_left_behind_is_no_obstacle(tmp_path, server):
    (copy_model("llama", tmp_path) / "model.safetensors.part").touch()
    with Server(tmp_path) as app:
        assert answer(app) == answer(server)


def test_output_to_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [BINARY, "--version"], stdout=full, stderr=subprocess.PIPE, text=True, timeout=PATIENCE
        )
    assert result.returncode == 1
    assert "No space left on device" in result.stderr
