"""viser takes any connection. So any web page that its user has open could read and drive it.

It has no setting for that, and is handed a check where it starts websockets' server.
"""

import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from http import HTTPStatus
from io import StringIO
from typing import Any
from unittest.mock import patch

from pdnet.errors import InputError

LOOPBACK = '127.0.0.1'

_LOCAL_NAMES = (LOOPBACK, 'localhost', '[::1]', '::1')
_STARTING = threading.Lock()


def start_server(host: str, port: int) -> Any:
    """A `ViserServer` that only its own page can talk to, on this port or the next free one."""
    import viser
    import websockets.asyncio.server as sockets

    if not 0 <= port < 65_000:
        raise InputError(f'a port is a number from 0 to 64,999, not {port}')
    serve, guarded = sockets.serve, []

    def guarded_serve(*args: Any, process_request: Callable, **options: Any) -> Any:
        guarded.append(guard := _guard(process_request, local=host in _LOCAL_NAMES))
        return serve(*args, process_request=guard, **options)

    with _STARTING, patch.object(sockets, 'serve', guarded_serve), redirect_stdout(StringIO()):
        server = viser.ViserServer(host, port, label='pdnet', verbose=False)
    if not guarded:
        server.stop()
        raise InputError(f'viser {viser.__version__} cannot be closed to other pages; install 1.1')
    server.gui.configure_theme(control_layout='fixed', show_share_button=False, show_logo=False)
    server.scene.set_up_direction('+z')
    return server


def _guard(answer: Callable, local: bool) -> Callable:
    def guard(connection: Any, request: Any) -> Any:
        host = ','.join(request.headers.get_all('Host'))
        refused = (
            # Another site's name, which it has pointed at this machine.
            (local and (host.rpartition(':')[0] or host) not in _LOCAL_NAMES)
            or any(each.partition('://')[2] != host for each in request.headers.get_all('Origin'))
            # A query can have our page take scripts from another server.
            or '?' in request.path
        )
        if refused:
            return connection.respond(
                HTTPStatus.FORBIDDEN, 'Open the address that pdnet printed.\n'
            )
        if (response := answer(connection, request)) is not None:
            response.headers['Content-Security-Policy'] = "frame-ancestors 'none'"
        return response

    return guard
