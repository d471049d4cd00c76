"""Which calls of nvcc and ptxas can be kept: those that turn one source into one file of device code."""

import os
from collections.abc import Sequence

_DEVICE_CODE = frozenset({"cubin", "ptx", "fatbin"})
# How the options begin that read or write further files, or that do something other than compile.
_REFUSED = ("M", "keep", "save-temps", "opt", "time", "dryrun", "output-dir", "odir", "fdevice-time", "generate-dep")
_HARMLESS = ("opt-level", "optimize")
_NAME_THE_HOST_COMPILER = ("-ccbin", "--compiler-bindir")
_NAME_A_FOLDER_OF_HEADERS = ("-I", "--include-path", "-isystem", "--system-include")


class Command:
    def __init__(self, words: Sequence[str], source: int, output: int, folder: str) -> None:
        """`source` and `output` are positions in `words`, whose paths start at `folder`."""
        self.words = tuple(words)
        self.source, self.output = os.path.abspath(os.path.join(folder, words[source])), words[output]
        self.folder = os.path.dirname(self.source)
        self.reads_headers = self.source.endswith(".cu")
        self.options = [word for position, word in enumerate(words) if position not in (0, source, output)]

    @property
    def host_compiler(self) -> str:
        return next(reversed(_values(self.options, _NAME_THE_HOST_COMPILER)), os.environ.get("NVCC_CCBIN", "gcc"))

    @property
    def named_folders(self) -> list[str]:
        return _values(self.options, _NAME_A_FOLDER_OF_HEADERS)

    @property
    def search_path(self) -> list[str]:
        """The folders in which the command itself has headers looked for, first to last."""
        return [self.folder, *map(os.path.abspath, self.named_folders)]


def understand(words: Sequence[str], folder: str = "") -> Command | None:
    """``None`` unless the command can be kept. Its paths start at `folder`."""
    program = os.path.basename(words[0])
    flags = {part.lstrip("-") for word in words for part in _parts(word) if part.startswith("-")}
    if program == "nvcc" and flags & _DEVICE_CODE:
        suffix = ".cu"
    elif program in ("ptxas", "ptxas-blackwell"):
        suffix = ".ptx"
    else:
        return None
    outputs = [position + 1 for position, word in enumerate(words[:-1]) if word in ("-o", "--output-file")]
    if len(outputs) != 1 or words[outputs[0]].startswith(("-", "/dev/")):
        return None
    if any(flag.startswith(_REFUSED) and not flag.startswith(_HARMLESS) for flag in flags):
        return None
    host_compilers = _values(words, _NAME_THE_HOST_COMPILER)
    files = [
        position
        for position, word in enumerate(words)
        if position not in (0, *outputs)
        and any(os.path.isfile(os.path.join(folder, part)) for part in _parts(word) if part not in host_compilers)
    ]
    is_one_source = len(files) == 1 and words[files[0]].endswith(suffix) and not words[files[0]].startswith("-")
    return Command(words, files[0], outputs[0], folder) if is_one_source else None


def _parts(word: str) -> list[str]:
    return word.replace(",", "=").split("=") if word.startswith("-") else [word]


def _values(words: Sequence[str], options: tuple[str, ...]) -> list[str]:
    """As in ``-I a``, ``-Ia`` and ``-ccbin=a``."""
    values = []
    for word, following in zip(words, (*words[1:], ""), strict=True):
        if option := next(filter(word.startswith, options), None):
            values.append(word.removeprefix(option).removeprefix("=") or following)
    return values
