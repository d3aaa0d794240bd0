"""`assist-jax NAME` runs `python -m assist_jax.NAME`."""

import runpy
import sys

from assist_jax import __version__

COMMANDS = {
    "prepare": "turn a corpus into a prepared folder",
    "embed": "build the frozen slot/value cache",
    "train": "train the auxiliary or the primary tracker",
    "label": "write pseudo labels for the training set",
    "evaluate": "score a trained tracker",
    "pipeline": "all of ASSIST, skipping what is done",
    "predict": "track unlabelled dialogues",
    "score": "score and compare any tracker's predictions",
    "audit": "rank suspect labels, and apply a review of them",
    "study": "run one of the paper's experiments",
    "benchmark": "time training and rollout beside PyTorch",
    "serve": "serve a tracker over HTTP",
    "export": "write a read-once tracker as ONNX",
    "push": "send a model to the Hugging Face hub",
}


def main() -> None:
    """Hands the arguments after the first to the command that it names."""
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name == "--version":
        print(f"assist-jax {__version__}")
    elif name in ("--help", "-h", "help"):
        print("usage: assist-jax COMMAND [--flag=value ...]\n")
        print("\n".join(f"  {command:<10}{purpose}" for command, purpose in COMMANDS.items()))
        print("\nTry: assist-jax pipeline --recipe=demo\nFlags: assist-jax COMMAND --help")
    elif name in COMMANDS:
        del sys.argv[1]
        runpy.run_module(f"assist_jax.{name}", run_name="__main__", alter_sys=True)
    else:
        print(f"error: {name!r} is not a command; use one of {', '.join(COMMANDS)}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
