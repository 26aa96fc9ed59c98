"""Text corpora."""

from .._arguments import PathLike
from ._files import Folder, Source, damaged, read_text

SHAKESPEARE = Source(
    "input.txt",
    "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt",
    "sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
)


def tiny_shakespeare(folder: PathLike | None = None, download: bool | None = None) -> str:
    """The 40,000 lines of Shakespeare that Andrej Karpathy compiled, or whatever UTF-8 text `input.txt` holds."""
    (path,) = Folder(folder, download, "Tiny Shakespeare", "tinyshakespeare").fetch([SHAKESPEARE])
    if not (content := read_text(path)):
        raise damaged(path, "it is empty")
    return content
