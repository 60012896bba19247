"""`rebatch console`."""

import threading
from contextlib import suppress

import click

from rebatch.console import serve
from rebatch.service.client.connect import connect


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port on 127.0.0.1. Default: any free one.")
@click.option("--open", "open_it", is_flag=True, help="Open the address in your browser.")
def console(port: int, open_it: bool) -> None:
    """Serve the web console on this machine, with your own Google credentials, until Ctrl-C.

    Whoever has the address that it prints can replay and cancel runs, and run corrected rows, as you.
    """
    with suppress(KeyboardInterrupt), serve(connect(), port=port) as address:
        click.echo(address)
        click.echo("The console is at that address, whose token lets you in. Ctrl-C stops it.", err=True)
        if open_it:
            click.launch(address)
        threading.Event().wait()
