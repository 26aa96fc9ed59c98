"""Finds the files of a pretrained model."""

from pathlib import Path

from huggingface_hub import hf_hub_download


def model_file(model: str, name: str) -> str:
    """`model` is a folder, or a name on the Hugging Face Hub, whose files are downloaded once."""
    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)
