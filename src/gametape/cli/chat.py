"""`gametape chat`: an interactive conversation with an exported policy."""

import sys

from gametape.cli.exports import resolve_export
from gametape.cli.terminal import strip_control_characters
from gametape.episode import Conversation, Message
from gametape.pipeline import paths


def run_command(policy_name: str | None, system_prompt: str | None) -> None:
    with resolve_export(policy_name) as (export_directory, variant):
        from gametape.release.loading import Export

        policy = Export(export_directory).policy(variant)
    if system_prompt is None and export_directory.parent == paths.EXPORT:
        system_prompt = _find_shared_system_prompt()
    initial_messages: list[Message] = (
        [{"role": "system", "content": system_prompt}] if system_prompt else []
    )
    messages = list(initial_messages)
    interactive = sys.stdin.isatty()
    if interactive:
        print(
            f"Chatting with {policy_name or export_directory} ({variant}). "
            "/new starts a new conversation; Ctrl-D exits."
        )
    while True:
        try:
            text = input("you> " if interactive else "")
        except EOFError:
            return
        if text.strip() == "/new":
            messages = list(initial_messages)
            continue
        if text.strip():  # after an empty line, the policy replies without a user message
            messages.append({"role": "user", "content": text})
        [reply] = policy.reply([Conversation(messages)])
        messages.append({"role": "assistant", "content": reply})
        print(("policy> " if interactive else "") + strip_control_characters(reply), flush=True)


def _find_shared_system_prompt() -> str | None:
    """Return the system prompt if all training episodes have the same one.

    It is read from the project, since an export contains no text from the logs.
    """
    from gametape.logs.store import load_episodes

    directory = paths.TRAJECTORIES / paths.EPISODES
    if not directory.exists():
        return None
    first_messages = (episode.messages[0] for episode in load_episodes(directory, "train"))
    prompts = {
        message["content"] if message["role"] == "system" else None for message in first_messages
    }
    return prompts.pop() if len(prompts) == 1 else None
