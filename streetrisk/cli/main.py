"""The `streetrisk` command. Each command imports its dependencies when it runs, so that `--help` is fast."""

import gc
import sys
from typing import Annotated, NoReturn

import typer

from streetrisk.cli import (
    area_imports,
    areas,
    clip_training,
    clips,
    detector_training,
    imagery,
    keys,
    models,
    panoramas,
    planning,
    risk,
    serving,
    store,
)
from streetrisk.errors import StreetriskError, format_flags

# The top-level modules of the `train` extra in pyproject.toml, with their distribution names.
TRAINING_LIBRARIES = {"accelerate": "accelerate", "faster_coco_eval": "faster-coco-eval", "sklearn": "scikit-learn"}


def _create_group(description: str) -> typer.Typer:
    return typer.Typer(help=description, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"streetrisk {version('streetrisk')}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


app = _create_group("Map where pedestrian crashes are likely.")
app.callback()(_declare_global_options)
app.command("serve")(serving.start_server)
app.command("worker")(serving.start_worker)
app.command("detect")(panoramas.detect)
app.command("clip")(clips.score_clip)
app.command("risk")(risk.show_risk)
app.command("fit")(areas.fit_area)
app.command("backtest")(areas.backtest_area)
app.command("report")(planning.write_report)
app.command("export")(planning.export_layer)
app.command("score")(planning.score_network)
app.command("summary")(planning.summarise_zones)
app.command("countermeasure")(planning.evaluate_countermeasure)

import_commands = _create_group("Import streets, crashes and panoramas.")
import_commands.command("streets")(area_imports.import_streets)
import_commands.command("crashes")(area_imports.import_crashes)
import_commands.command("panoramas")(panoramas.import_panoramas)
import_commands.command("imagery")(imagery.import_imagery)
app.add_typer(import_commands, name="import")

area_commands = _create_group("List, inspect and remove areas.")
area_commands.command("list")(areas.list_areas)
area_commands.command("show")(areas.show_area)
area_commands.command("remove-crashes")(areas.remove_crashes)
area_commands.command("delete")(areas.delete_area)
app.add_typer(area_commands, name="areas")

model_commands = _create_group("List, import and select models.")
model_commands.command("list")(models.list_models)
model_commands.command("import")(models.import_model)
model_commands.command("use")(models.use_model)
model_commands.command("use-clips")(clips.use_clip_model)
model_commands.command("rescore")(models.rescore_panoramas)
model_commands.command("drop-pcpm")(models.drop_pcpm)
app.add_typer(model_commands, name="models")

key_commands = _create_group("Create, list and revoke access keys.")
key_commands.command("create")(keys.create_key)
key_commands.command("list")(keys.list_keys)
key_commands.command("revoke")(keys.revoke_key)
app.add_typer(key_commands, name="keys")

store_commands = _create_group("Move, back up and restore the stored data.")
store_commands.command("move")(store.move_store)
store_commands.command("backup")(store.back_up_store)
store_commands.command("restore")(store.restore_store)
app.add_typer(store_commands, name="store")

training_commands = _create_group("Train a model.")
training_commands.command("detector")(detector_training.train_detector)
training_commands.command("pcpm")(imagery.train_pcpm)
training_commands.command("scene-pcpm")(imagery.train_scene_pcpm)
training_commands.command("road-users")(clip_training.train_road_users)
training_commands.command("forecaster")(clip_training.train_forecaster)
training_commands.command("prior")(areas.train_prior)
app.add_typer(training_commands, name="train")

evaluation_commands = _create_group("Evaluate a model.")
evaluation_commands.command("detector")(detector_training.evaluate_detector)
evaluation_commands.command("controls")(detector_training.evaluate_controls)
evaluation_commands.command("stride")(detector_training.evaluate_stride)
evaluation_commands.command("road-users")(clip_training.evaluate_road_users)
evaluation_commands.command("forecaster")(clip_training.evaluate_forecaster)
app.add_typer(evaluation_commands, name="evaluate")


def main() -> None:
    # At the default threshold, garbage collection takes a quarter of the time that the libraries need to load.
    gc.set_threshold(50_000)
    try:
        app()
    except StreetriskError as error:
        _exit_with_error(format_flags(str(error), error.parameters))
    except OSError as error:
        _exit_with_error(str(error))
    except ModuleNotFoundError as error:
        library = TRAINING_LIBRARIES.get((error.name or "").partition(".")[0])
        if library is None:
            raise
        _exit_with_error(
            f"This command needs {library}, which is in the `train` extra. "
            "Install it from the source directory with: pip install '.[train]'"
        )


def _exit_with_error(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)
