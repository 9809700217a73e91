"""nmt-serve"""

import argparse
import logging
import socket

from nmt.cli import add_resources, resource_files
from nmt.inference import limit_kernel_cache
from nmt.messages import InputError, extra, log_to_terminal, one_line_errors

log = logging.getLogger(__name__)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="nmt-serve", description="Serve models with LibreTranslate's API, and a page."
    )
    parser.add_argument("models", nargs="+", metavar="MODEL", help="an export, a run's folder or a checkpoint")
    parser.add_argument("--host", default="127.0.0.1", help="default: this machine alone; 0.0.0.0 lets others in")
    parser.add_argument("--port", type=int, default=5000, help="default: 5000; 0 takes a free one")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1, ...")
    parser.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let pages from there, or with * any, use it",
    )
    add_resources(parser)
    arguments = parser.parse_intermixed_args()
    with one_line_errors():
        log_to_terminal()
        limit_kernel_cache()
        _serve(arguments)


def _serve(arguments: argparse.Namespace) -> None:
    with extra("serve", "Serving"):
        import python_multipart  # noqa: F401  forms need it
        import uvicorn

        from nmt.deploy.catalog import Catalog
        from nmt.deploy.server import build_app

    host, port = arguments.host, arguments.port
    catalog = Catalog(arguments.models, arguments.device, **resource_files(arguments))
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an acknowledgement
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    app = build_app(catalog, [origin.rstrip("/") for origin in arguments.allow_origin], lambda: server.should_exit)
    server: uvicorn.Server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    log.info(f"Translating {', '.join(map(' -> '.join, catalog.translators))} at {address}")
    server.run([listener])
