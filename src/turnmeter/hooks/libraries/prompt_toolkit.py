"""prompt_toolkit, through which terminal agents read what is typed."""

from types import ModuleType

from turnmeter.hooks.inputs import hook_prompt
from turnmeter.recorder.libraries import Library


def _hook(prompt: ModuleType) -> None:
    hook_prompt(prompt.PromptSession, "prompt")
    hook_prompt(prompt.PromptSession, "prompt_async")


LIBRARY = Library(tried="3.0", hooks={"prompt_toolkit.shortcuts.prompt": _hook})
