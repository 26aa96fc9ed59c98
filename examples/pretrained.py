"""Finds the files of a pretrained model."""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download


def model_file(model: str, name: str) -> str:
    """`model` is a folder, or a name on the Hugging Face Hub, whose files are downloaded once."""
    if Path(model).is_dir():
        return str(Path(model, name))
    try:
        return str(hf_hub_download(model, name))
    except (OSError, ValueError) as error:
        sys.exit(f"{model} is no folder, and the Hugging Face Hub did not give its {name}: {error}")
