"""The `gametape` command line."""

import argparse
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from gametape import __version__
from gametape.errors import exit_on_error
from gametape.stages.startup import silence_libraries, tune_garbage_collector

PRESETS = Path(__file__).with_name("presets")

_POLICY_HELP = (
    "a name from the results table, an export directory, or a registered version such as "
    "models:/gametape@champion"
)


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_build_parser().parse_args(arguments))
    silence_libraries()
    tune_garbage_collector()
    with exit_on_error():
        import_module(f"gametape.cli.{options.pop('command')}").run_command(**options)


def _build_parser() -> argparse.ArgumentParser:
    """Each argument's `dest` is a parameter of its command's `run_command`."""
    parser = argparse.ArgumentParser(
        prog="gametape",
        description="Turn logged conversations and their outcomes into a better policy. "
        "Create a project with `init`, then train it with `dvc repro`.",
    )
    parser.add_argument("--version", action="version", version=f"gametape {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_project_commands(commands)
    _add_log_commands(commands)
    _add_export_commands(commands)
    _add_registry_commands(commands)
    return parser


def _add_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    return commands.add_parser(name, help=summary, description=summary)


def _add_project_commands(commands: Any) -> None:
    init = _add_command(commands, "init", "create a project that is ready for `dvc repro`")
    init.add_argument("directory", type=Path, metavar="DIR")
    presets = sorted(path.stem for path in PRESETS.glob("*.yaml"))
    init.add_argument("--preset", choices=presets, default="helpdesk", help="default: %(default)s")

    upgrade = _add_command(commands, "upgrade", "update a project that an earlier release created")
    upgrade.add_argument("--dry-run", action="store_true", help="only list the changes")


def _add_log_commands(commands: Any) -> None:
    inspect = _add_command(commands, "inspect", "summarise how a log file is parsed")
    _add_log_options(inspect)
    output = inspect.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", dest="as_json", help="print JSON")
    output.add_argument("--tokens", action="store_true", help="show tokens, masks and rewards")
    inspect.add_argument(
        "--model", dest="model_name", help="the tokenizer for --tokens (default: model.name)"
    )
    count_options: dict[str, Any] = {"type": int, "dest": "episode_count", "metavar": "N"}
    inspect.add_argument(
        "--episodes",
        default=3,
        help="number of episodes for --tokens (default: 3)",
        **count_options,
    )

    explain = _add_command(commands, "explain", "show which turns raised or lowered each return")
    _add_log_options(explain)
    explain.add_argument("--json", action="store_true", dest="as_json", help="print JSON")
    explain.add_argument(
        "--episodes", help="number of episodes (default: 10, or all with --json)", **count_options
    )


def _add_log_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file, directory, glob or Hub dataset")
    group = parser.add_argument_group("parsing options, applied over `data` in params.yaml")
    pair_options: dict[str, Any] = {"action": "append", "default": [], "type": _parse_pair}
    group.add_argument(
        "--field",
        dest="fields",
        metavar="FIELD=SOURCE",
        help="read a field from another name, such as messages=traj",
        **pair_options,
    )
    group.add_argument(
        "--role",
        dest="roles",
        metavar="SOURCE=ROLE",
        help="map a role in the logs, such as buyer=user",
        **pair_options,
    )
    group.add_argument("--outcomes", metavar="FILE", help="a table to join by conversation id")
    group.add_argument(
        "--reward-per", choices=["episode", "turn"], help="what the reward in a table row covers"
    )


def _parse_pair(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form NAME=NAME")
    return name, value


def _add_export_commands(commands: Any) -> None:
    chat = _add_command(commands, "chat", "chat with an exported policy")
    chat.add_argument(
        "policy_name", nargs="?", metavar="POLICY", help=f"{_POLICY_HELP} (default: the challenger)"
    )
    chat.add_argument(
        "--system",
        dest="system_prompt",
        metavar="PROMPT",
        help="the system prompt (default: the logs' prompt, if they all have the same one)",
    )

    merge = _add_command(commands, "merge", "merge an adapter into its base model, for serving")
    merge.add_argument("policy_name", metavar="POLICY", help=_POLICY_HELP)
    merge.add_argument("output_directory", type=Path, metavar="DIR")
    merge.add_argument(
        "--precision", choices=["fp32", "bf16"], default="fp32", help="default: %(default)s"
    )


def _add_registry_commands(commands: Any) -> None:
    promote = _add_command(commands, "promote", "make a version the champion, bypassing the gate")
    promote.add_argument(
        "version_or_alias",
        metavar="VERSION",
        help="a version number, or an alias such as challenger",
    )
    promote.add_argument("--reason", required=True, help="recorded on the version")
    rollback = _add_command(commands, "rollback", "restore the previous champion")
    rollback.add_argument("--reason", default="by hand", help="recorded on the version")
    for parser in (promote, rollback):
        parser.add_argument(
            "--model", dest="model_name", help="default: promote.model_name in params.yaml"
        )

    _add_command(commands, "compare", "compare the latest results with the champion, as Markdown")
    retrain = _add_command(
        commands, "retrain", "pull, train, push and compare with the champion, as CI does"
    )
    retrain.add_argument(
        "--promote",
        action="store_true",
        help="promote in the registry at MLFLOW_TRACKING_URI if the gate passes",
    )
    retrain.add_argument(
        "--summary",
        dest="summary_path",
        type=Path,
        metavar="FILE",
        help="also write the Markdown summary to FILE",
    )

    ui = _add_command(commands, "ui", "serve MLflow's UI for this project, on loopback only")
    ui.add_argument("--port", type=int, default=5000, help="default: %(default)s")
