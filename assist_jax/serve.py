"""Serves a tracker over HTTP, with a page to try it on and an OpenAPI page.

assist-jax serve --model=runs/mine/primary --port=8000
"""

from assist_jax import commands
from assist_jax.serving.api import serve_model

OWN_FLAGS: commands.FlagGroups = {"Flags": "model host port catalogue schema plugins"}


def main() -> None:
    """Loads and compiles the model, and then answers requests until it is stopped."""
    serve_model(**commands.given_flags())


if __name__ == "__main__":
    commands.run(main, own_flags=OWN_FLAGS)
