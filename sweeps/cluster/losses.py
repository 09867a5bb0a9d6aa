"""Why a worker was lost, in one line, from the many that Ray writes about it."""

import re

_MORE_MEMORY = (
    "Lower `resources.max_concurrent`, `train.batch_size` or the model's size, "
    "or use a machine with more memory."
)


def cause_of_loss(error: str) -> str:
    """Never empty."""
    if "running low on memory" in error:
        usage = re.search(r"([\d.]+)GB(?: used)? / ([\d.]+)GB", error)
        figures = f", with {usage[1]} of {usage[2]} GiB in use" if usage else ""
        return (
            f"Ray's memory monitor killed it, because its machine was low on memory{figures}. {_MORE_MEMORY}"
        )
    if "Worker unexpectedly exits" in error:  # Ray does not learn the signal
        return (
            "It was killed or it crashed. Most often the kernel has sent SIGKILL because memory ran out, "
            f"which `dmesg` on that machine shows. {_MORE_MEMORY}"
        )
    lines = [line.strip() for line in error.splitlines() if line.strip()]
    # An exception ends its traceback. Ray's own reasons follow an indented list of the actor's ids.
    if "Traceback" in error or "ray::" in error:
        return lines[-1]
    reasons = [
        line for line in error.splitlines() if line.strip() and not line.startswith(("\t", "Failure #"))
    ]
    return " ".join(reasons) or "Ray gave no reason. Its logs on that machine may have one."
