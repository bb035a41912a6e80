"""Rewords the library's messages, which name the flags of the command, for Python's callers."""

import re

_SELECTING = r"--(?:tensors-only|root|exclude)"
_PLACEHOLDER = r"(?: [A-Z][A-Z=:]+\b)?"

# A flag with its value, or a whole remedy, and how it reads here. The first that matches counts.
_SPELLINGS = [
    (r"--force", "force=True"),
    (r"--verify", "verify=True"),
    (r"--no-sync", "sync=False"),
    (r"--dry-run", "dry_run=True"),
    (r"--allow-unfinished", "allow_unfinished=True"),
    (r"--(?:to|from) (?!(?:and|or|is)\b)([a-z][a-z-]*)", r'format="\1"'),
    (r"--(?:to|from)" + _PLACEHOLDER, "format="),
    (r"--protocol (\d+)", r"protocol=\1"),
    (r"--protocol", "protocol="),
    (r"--global-dst-rank (-?\d+)", r"global_dst_rank=\1"),
    (r"--global-dst-rank", "global_dst_rank="),
    (r"--write-manifest" + _PLACEHOLDER, "manifest="),
    (r"--max-shard-size" + _PLACEHOLDER, "max_shard_size="),
    (r"--metadata ([a-z]\w*)=(\w+)", r'metadata={"\1": "\2"}'),
    (r"--metadata" + _PLACEHOLDER, "metadata="),
    (r"--optimizer" + _PLACEHOLDER, "optimizer="),
    # Only saving has that keyword, and these are about reading.
    (r"--program FILE(?= names)", "the ckpt command's option program FILE"),
    (r"--program" + _PLACEHOLDER, "program="),
    (r"--keep-last" + _PLACEHOLDER, "keep_last="),
    (r"--keep-best" + _PLACEHOLDER, "keep_best="),
    # What a caller does to the value itself.
    (rf"use (?:{_SELECTING}(?:, | or | and )?)+ to (leave|take)", r"\1"),
    (r"use --cast-dtype (\w+)=(\w+)", r"convert \1 to \2"),
    (r"use --rename", "rename it"),
    (r"--root (\S+) takes just them", r"save value['\1'] for just them"),
    (r"as in: ckpt save .*", "which the ckpt command's save can put together"),
    (r"--([a-z-]+) or --(tensors-only|exclude)", r"the ckpt command's option \1 or \2"),
    (r"--([a-z][a-z-]*)", r"the ckpt command's option \1"),
]

# A quote after a letter is an apostrophe, and dashes after one are a part of a path.
_QUOTED = r"(?<!\w)'.*?'(?![\w'])"


def reworded(message: str) -> str:
    """Names in quotes stay as they are."""
    if "--" not in message:
        return message
    spellings = [(rf"(?<![^\s(])(?:{flag})(?![\w/-]|\.\w)", text) for flag, text in _SPELLINGS]

    def respell(found: re.Match[str]) -> str:
        for flag, text in spellings:
            if match := re.compile(flag).match(message, found.start()):
                return match.expand(text)
        return found[0]

    return re.sub("|".join([_QUOTED, *(flag for flag, _ in spellings)]), respell, message)
