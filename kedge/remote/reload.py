"""`kedge reload`: have a running fleet read its config again."""

import click

from kedge import options
from kedge.remote import gateway_api


@click.command()
@options.url
@options.key
def reload(url: str, key: str | None) -> None:
    """Apply a changed config, and cut no stream.

    Every process of the fleet reads its own file again. If that is broken, the last good one stays. SIGHUP does the
    same for one role, or for all of `kedge up`, and needs no key.
    """
    answer = gateway_api.ask(url, key, "POST", "/v1/reload")
    processes = answer["data"]
    faults = [process["fault"] for process in processes if process["fault"]]
    reloaded = len(processes) - len(faults)
    click.echo(f"Reloaded {reloaded} of {len(processes) + answer['unanswered']} processes.")
    if tables := sorted({table for process in processes for table in process["needs_restart"]}):
        click.echo(f"Changes to {', '.join(f'[{table}]' for table in tables)} need a restart.")
    if faults:
        raise click.ClickException("\n".join(["The last good config stays. Correct this:", *dict.fromkeys(faults)]))
    if answer["unanswered"]:
        raise click.ClickException("The others did not answer. Look at their logs.")
