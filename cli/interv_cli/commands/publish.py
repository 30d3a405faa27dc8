from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import interv


def publish(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="An SAE, tuned lens or ReFT-r1 dictionary.")],
    to: Annotated[str, Option(metavar="OWNER/REPO", help="The Hub repository. A new one is public.")],
    private: Annotated[
        bool, Option("--private", help="Make it private. NDIF then needs --send-hub-token to read it.")
    ] = False,
    replace: Annotated[bool, Option("--replace", help="Overwrite the files if they are there.")] = False,
) -> None:
    """Upload a trained artifact to the Hub, where NDIF can read it."""
    name = interv.publish(folder, to, private=private, replace=replace)
    print(f"Published. Give {name} to --sae, --tuned-lens or --reft in place of the folder.")
