from pathlib import Path

import click
import torch

from fomostream.errors import InputError
from pretrain.recipe import load_recipe
from pretrain.train import train


@click.command()
@click.argument("recipe", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--folder", type=click.Path(file_okay=False, path_type=Path), help="[default: runs/RECIPE]")
@click.option(
    "--tables",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A checkpoint of this recipe whose table layers to keep, so that only the time layer is trained.",
)
@click.option("--device", default="cuda" if torch.cuda.is_available() else "cpu", show_default=True)
@click.option("--threads", default=1, show_default=True, help="For torch. Another count rounds differently.")
def main(recipe: Path, folder: Path | None, tables: Path | None, device: str, threads: int) -> None:
    """Pretrain a router PFN on synthetic tasks. Run it again to resume."""
    folder = folder or Path("runs", recipe.stem)
    torch.set_num_threads(threads)
    try:
        progress = train(load_recipe(recipe), folder, torch.device(device), tables)
    except InputError as error:
        raise click.ClickException(str(error)) from None
    click.echo(
        f"{folder / 'model.safetensors'}: validation AUROC {progress.validation_auroc:.4f}, "
        f"after {progress.seconds / 60:.1f} minutes"
    )


if __name__ == "__main__":
    main()
