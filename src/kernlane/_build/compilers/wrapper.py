"""Runs in place of a C or C++ compiler, as ``python wrapper.py SETTINGS COMPILER ARGUMENTS...``.

It compiles each source into a folder of its own, with the flavour's flags last, and hands the build a copy. So gcov's
notes and the list of headers outlast whatever the build does with its files.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

if __name__ == "__main__":
    sys.path.append(__file__.rpartition("/kernlane/")[0])

from kernlane._util.make_rules import escaped, prerequisites

OBJECT, RECORD = "object.o", "record.json"

_INPUTS = "inputs.json"
_SOURCE = re.compile(r"(?!-).+\.(c|cc|cpp|cxx|c\+\+|C|cu)", re.DOTALL)
_HEADER = re.compile(r"(?!-).+\.h(h|pp|xx)?")
_PROBE = re.compile(r"CMakeScratch|CMakeTmp|CompilerId|meson-private|\bconftest\b")
_FOLDER_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
_TAKE_A_VALUE = {"-o", "-x", "-MF", "-MT", "-MQ", "-D", "-U", "-L", "-l", "-include", "-imacros", "-isysroot"}
_TAKE_A_VALUE |= {*_FOLDER_OPTIONS, "-include-pch", "-Xlinker", "-Xclang", "-Xassembler", "-Xpreprocessor", "-z", "-u"}
_TAKE_A_VALUE |= {"-T", "-B", "-target", "-arch", "--param", "--sysroot", "-mllvm"}
_DEPENDENCY_OPTIONS = ("-MD", "-MMD", "-MF", "-MT", "-MQ", "-MP")
_LINK_OPTION = re.compile(r"-(l|L|Wl,|Xlinker$|shared|static|rdynamic$|s$|z$|u$|T$|(no-)?pie$|fuse-ld)")
_REMAPPING = re.compile(r"-f(file|profile|debug)-prefix-map=")
_MAKE_NO_OBJECT = {"-E", "-S", "-M", "-MM", "-fsyntax-only"}

_Option = tuple[str, ...]
"""One word, or a word and its value."""


def main(settings_file: str, compiler: str, *words: str) -> int:
    settings = _read_json(settings_file)
    os.environ["PATH"] = os.pathsep.join(each for each in os.get_exec_path() if each != settings["programs"])
    options = _parse(words)
    if _PROBE.search(" ".join([os.getcwd(), *words])) or not any(not each[0].startswith("-") for each in options):
        return subprocess.call([compiler, *words])
    return _Call(settings, compiler, options).run()


def read_inputs(folder: str) -> Any:
    return _read_json(f"{folder}/{_INPUTS}")


def is_up_to_date(folder: str, source: str) -> bool:
    """The source goes by its content, since generators write theirs anew each time."""
    inputs = read_inputs(folder)
    is_the_same = os.path.exists(source) and _digest(source) == inputs["source"]
    return is_the_same and all(_signature(path) == then for path, then in inputs["headers"].items())


class _Call:
    def __init__(self, settings: Any, compiler: str, options: list[_Option]) -> None:
        self._settings, self._compiler = settings, compiler
        self._options = _fit_for_gcov(options) if settings["compile"] else options
        self._sources = [each[0] for each in self._options if _SOURCE.fullmatch(each[0])]
        self._flags = {each[0] for each in options}

    def run(self) -> int:
        if not self._makes_code():
            return subprocess.call([self._compiler, *_words(self._options), *self._settings["compile"]])
        objects = {}
        for source in self._sources:
            name = os.path.splitext(os.path.basename(source))[0]
            output = self._value("-o") or (f"{name}.o" if "-c" in self._flags else "a.out")
            folder, status = self._compile(source, output)
            if status:
                return status
            objects[source] = f"{folder}/{OBJECT}"
            if "-c" in self._flags:
                _replace(output, objects[source])
            if self._flags & {"-MD", "-MMD"}:
                self._write_dependencies(folder, output)
        return 0 if "-c" in self._flags else self._link(objects)

    def _makes_code(self) -> bool:
        """As opposed to preprocessing, assembling, or precompiling a header."""
        has_a_header = (self._value("-x") or "").endswith("header") or any(map(_HEADER.fullmatch, self._flags))
        return not (self._flags & _MAKE_NO_OBJECT or has_a_header or ("-c" in self._flags and not self._sources))

    def _compile(self, source: str, output: str) -> tuple[str, int]:
        """Gives the object's folder, and the compiler's exit status."""
        original, nvccs_headers = _behind_nvcc(source)
        folder = f"{self._settings['objects']}/{_name_for(original, output)}"
        command = self._command_for(source, folder)
        record = {"source": original, "output": os.path.abspath(output), "compiler": self._compiler}
        record["call"] = repr([os.getcwd(), command, _signature(self._compiler)])
        # A build that tracks headers itself knows best, as of precompiled ones.
        if not self._flags & {"-MD", "-MMD", "-include"} and _is_recorded(folder, record):
            return folder, 0
        shutil.rmtree(folder, ignore_errors=True)
        os.makedirs(folder)
        digest = _digest(original)
        self._note(original, status := self._call(command, cached=nvccs_headers is None))
        if not status:
            paths = map(os.path.abspath, nvccs_headers or _prerequisites(f"{folder}/object.d"))
            headers = {path: stamp for path in paths if path != original and (stamp := _signature(path))}
            _write_json(f"{folder}/{_INPUTS}", {"source": digest, "headers": headers})
            _write_json(f"{folder}/{RECORD}", record)
        return folder, status

    def _command_for(self, source: str, folder: str) -> list[str]:
        command = [self._compiler, *_words(filter(_is_for_compiling, self._options)), *self._settings["compile"]]
        if self._settings["compile"] and "clang" in self._compiler + os.path.realpath(self._compiler):
            command += ["-fdebug-compilation-dir", "/"]  # Or else it makes the paths relative again.
        return [*command, "-MD", "-MF", f"{folder}/object.d", "-MT", OBJECT, "-c", source, "-o", f"{folder}/{OBJECT}"]

    def _call(self, command: list[str], *, cached: bool) -> int:
        """The compiler may itself be a link to ccache."""
        ccache = cached and "ccache" not in os.path.realpath(self._compiler) and self._settings["ccache"]
        env = {name: value for name, value in os.environ.items() if name != "CCACHE_DISABLE"}
        return subprocess.call([ccache, *command] if ccache else command, env=env)

    def _link(self, objects: dict[str, str]) -> int:
        kept = (each for each in self._options if each[0] not in ("-x", *_DEPENDENCY_OPTIONS) or not objects)
        words = [objects.get(word, word) for word in _words(kept)]
        added = [] if self._flags & {"-r", "-nostdlib"} else ["-x", "none"] * ("-x" in words) + self._settings["link"]
        status = subprocess.call([self._compiler, *words, *added])
        self._note(os.path.abspath(self._value("-o") or "a.out"), status)
        return status

    def _write_dependencies(self, folder: str, output: str) -> None:
        """Where the build asked for them, under the name that it knows the object by."""
        targets = [
            each[1] if each[0] == "-MT" else escaped(each[1]) for each in self._options if each[0] in ("-MT", "-MQ")
        ]
        paths = list(map(escaped, _prerequisites(f"{folder}/object.d")))
        rules = [f"{' '.join(targets) or escaped(output)}: {' '.join(paths)}"]
        rules += (f"{path}:" for path in paths[1:] if "-MP" in self._flags)
        with open(self._value("-MF") or f"{os.path.splitext(output)[0]}.d", "wb") as file:
            file.write(os.fsencode("\n".join([*rules, ""])))

    def _note(self, path: str, status: int) -> None:
        with open(self._settings["failures"], "a") as file:
            file.write(json.dumps([path, status]) + "\n")

    def _value(self, name: str) -> str | None:
        return next((each[1] for each in reversed(self._options) if each[0] == name), None)


def _is_for_compiling(option: _Option) -> bool:
    is_an_input = not option[0].startswith("-")
    return not (is_an_input or option[0] in ("-c", "-o", *_DEPENDENCY_OPTIONS) or _LINK_OPTION.match(option[0]))


def _name_for(source: str, output: str) -> str:
    """A source may be compiled into several objects. nvcc's temporary ones have another name each time."""
    identity = os.fsencode(f"{source}\0{'' if 'tmpxft_' in output else os.path.abspath(output)}")
    return f"{os.path.basename(source)}-{hashlib.sha256(identity).hexdigest()[:10]}"


def _parse(words: Iterable[str]) -> list[_Option]:
    options: list[_Option] = []
    rest = iter(words)
    for word in rest:
        if word.startswith("@") and os.path.isfile(word[1:]):
            with open(word[1:], errors="surrogateescape") as file:
                options += _parse(shlex.split(file.read()))
        elif word.startswith(("-Wp,-MD,", "-Wp,-MMD,")):
            options += [("-MD",), ("-MF", word.split(",")[2])]
        elif word in _TAKE_A_VALUE:
            options.append((word, next(rest, "")))
        elif joined := re.fullmatch(r"(-isystem|-iquote|-I|-o|-MF|-MT|-MQ|-x)(.+)", word, re.DOTALL):
            options.append(joined.groups())
        else:
            options.append((word,))
    return options


def _fit_for_gcov(options: Iterable[_Option]) -> list[_Option]:
    """With absolute paths that are not remapped, gcov finds each source wherever it runs."""
    return [_absolute(each) for each in options if not _REMAPPING.match(each[0])]


def _absolute(option: _Option) -> _Option:
    if option[0] in _FOLDER_OPTIONS and option[1] != "-" and not option[1].startswith("="):
        return option[0], os.path.join(os.getcwd(), option[1])
    return (os.path.join(os.getcwd(), option[0]),) if _SOURCE.fullmatch(option[0]) else option


def _words(options: Iterable[_Option]) -> list[str]:
    return [word for option in options for word in option]


def _behind_nvcc(source: str) -> tuple[str, set[str] | None]:
    """nvcc has its host compiler compile a temporary file. This gives the real source, and for such a file its headers.

    They are in the line markers of the preprocessed text, which nvcc keeps beside that file until it has finished.
    """
    if not (
        named := re.fullmatch(
            r"(tmpxft_\w{8}_\w{8}-)?(?(1)\d+_)(.+?)(\.compute_\w+)?\.cudafe1\.cpp", os.path.basename(source)
        )
    ):
        return os.path.abspath(source), None
    folder = os.path.dirname(os.path.abspath(source))
    texts = (
        name for name in os.listdir(folder) if name.startswith(named[1] or "") and name.endswith(f"{named[2]}.cpp4.ii")
    )
    with open(os.path.join(folder, next(texts, os.path.basename(source))), "rb") as file:
        marked = [os.fsdecode(name) for name in re.findall(rb'^#(?:line)? \d+ "([^<].*)"', file.read(), re.MULTILINE)]
    return os.path.abspath(marked[0]), set(filter(os.path.isfile, set(marked)))


def _prerequisites(path: str) -> list[str]:
    with open(path, "rb") as file:
        return prerequisites(os.fsdecode(file.read()))


def _is_recorded(folder: str, record: dict[str, Any]) -> bool:
    path = f"{folder}/{RECORD}"
    return os.path.exists(path) and _read_json(path) == record and is_up_to_date(folder, record["source"])


def _replace(output: str, content: str) -> None:
    if os.path.isfile(output):
        os.unlink(output)
    shutil.copyfile(content, output)


def _signature(path: str) -> list[int] | None:
    if not os.path.exists(path):
        return None
    return [(status := os.stat(path)).st_size, status.st_mtime_ns]


def _digest(path: str) -> str | None:
    if not os.path.exists(path):
        return None
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def _read_json(path: str) -> Any:
    with open(path, "rb") as file:
        return json.load(file)


def _write_json(path: str, data: object) -> None:
    with open(f"{path}.draft", "w") as file:
        json.dump(data, file)
    os.replace(f"{path}.draft", path)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
