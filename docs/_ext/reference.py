"""Write the reference from the source, wherever a page says `<!-- generated: NAME -->`."""

import inspect
import re

import typer

import msss
from msss.cli import app as command_line

COMMANDS = typer.main.get_command(command_line).commands
FIRST_NAMES = ("fill", "validate", "plot", "Mapper", "load", "read", "run", "MSSS")


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def _option(option):
    flags = ", ".join(f"`{flag}`" for flag in [*option.opts, *option.secondary_opts] if "-" in flag)
    meaning = option.help.replace("*", r"\*").replace("|", r"\|")
    if option.required:
        meaning += " Required."
    elif option.default is not None and not option.is_flag and "[default" not in meaning:
        meaning += f" [default: {option.default}]"
    meaning = re.sub(r"\s*\[default: (.*)\]", r" Default: `\1`.", meaning)
    return [flags if option.is_flag else f"{flags} {option.metavar}", meaning]


def commands():
    """Return a list of the commands, and a section for each."""
    jobs = [[f"[`msss {name}`](#msss-{name})", item.help] for name, item in COMMANDS.items()]
    parts = [_table(["Command", "Job"], jobs)]
    for name, command in COMMANDS.items():
        options = [item for item in command.params if item.param_type_name == "option"]
        arguments = [item for item in command.params if item not in options]
        usage = " ".join(["msss", name, *(item.metavar for item in arguments), "[OPTIONS]"])
        rows = [[item.metavar, item.help] for item in arguments] + [*map(_option, options)]
        parts += [f"## msss {name}", command.help, f"```text\n{usage}\n```"]
        parts += [_table(["Argument", "Meaning"], rows)]
    return "\n\n".join(parts)


def api():
    """Return a list of the public names, and the docstring of each."""
    rows, parts = [], []
    for name in dict.fromkeys([*FIRST_NAMES, *msss.__all__]):
        item = getattr(msss, name)
        rows.append([f"[`msss.{name}`](#msss{name.lower()})", inspect.getdoc(item).split("\n")[0]])
        kind = "class" if inspect.isclass(item) else "function" if callable(item) else "module"
        parts += [f"## msss.{name}", f"```{{eval-rst}}\n.. auto{kind}:: msss.{name}\n```"]
    return "\n\n".join([_table(["Name", "Job"], rows), *parts])


def _expand(app, page, source):
    writers = {"commands": commands, "api": api}
    source[0] = re.sub(r"<!-- generated: (\w+) -->", lambda found: writers[found[1]](), source[0])


def _skip(app, kind, name, member, skipped, options):
    """Leave out what other libraries define, and the attributes, which the docstrings list."""
    is_ours = str(getattr(member, "__module__", "")).startswith("msss")
    return (not is_ours or name.endswith("_")) or None


def setup(app):
    """Expand the pages as they are read."""
    app.connect("autodoc-skip-member", _skip)
    app.connect("source-read", _expand)
