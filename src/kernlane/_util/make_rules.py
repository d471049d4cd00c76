"""The Makefile rule in which a compiler lists the files that it has read. Its users can't spare the time for `re`."""


def prerequisites(rules: str) -> list[str]:
    """Of the first rule."""
    listed = rules.replace("\\\n", " ").partition("\n")[0].partition(": ")[2]
    words = filter(None, listed.replace("\\ ", "\0").split(" "))
    return [word.replace("\0", " ").replace("\\#", "#").replace("$$", "$") for word in words]


def escaped(path: str) -> str:
    return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")
