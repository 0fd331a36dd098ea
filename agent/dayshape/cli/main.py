"""The `dayshape` command. A subcommand's module is imported only when it is called."""

import os
import sqlite3
from importlib import import_module
from typing import Any, Final

import click

from dayshape.errors import UserError

# Summaries stand here so that `--help` imports no command. A bare module offers its `command`.
COMMANDS: Final = {
    "demo": ("demo", "Run the whole product on a simulated home."),
    "init": ("init", "Write a config, from the broker or from Home Assistant."),
    "check": ("check", "Validate the config and show what is being read."),
    "run": ("run", "Run the daemon."),
    "import": ("import_files", "Load meter or weather history from files."),
    "weather": ("weather", "Fetch weather by location."),
    "export": ("history:export_command", "Write the stored house load as CSV."),
    "history": ("history", "List, forget, scale or take back stored readings."),
    "train": ("model:train", "Train a model on the history."),
    "days": ("results:days", "Show every stored day with its pattern."),
    "forecast": ("results:forecast", "Show the forecast for today and tomorrow."),
    "backtest": ("results:backtest", "Replay the history and score the forecasts."),
    "cost": ("cost", "Compare tariffs and battery sizes on the history."),
    "compare": ("cost:compare_command", "Show whether use changed since a date, weather aside."),
    "report": ("results:report", "Write one self-contained HTML page about the home."),
    "model": ("model", "Show and manage models."),
    "fleet": ("fleet", "Collect, watch, train and forecast many homes."),
    "add-on": ("home_assistant:add_on_command", "Run as a Home Assistant add-on."),
    "home-assistant": ("home_assistant", "Remove the device from Home Assistant."),
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(f"dayshape.cli.{module}"), name or "command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{where}{error.strerror or error}") from error
        except sqlite3.Error as error:
            from dayshape.storage.backup import is_damage

            remedy = "Check that state_dir has room, and that this user may write to it."
            if is_damage(error):
                remedy = (
                    "It is damaged: start or restart `dayshape run`, which restores the backup "
                    "and every day that can still be read."
                )
            raise click.ClickException(f"The history cannot be used: {error}. {remedy}") from error


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="dayshape")
def dayshape() -> None:
    """What kind of day was that, and what will the house use tomorrow?"""


def main() -> None:
    # Our matrices are small: threads cost CPU, and would make results differ between machines.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    dayshape(prog_name="dayshape")
