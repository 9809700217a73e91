"""nmt-export"""

import argparse
import os
from pathlib import Path

from nmt.cli import add_resources, resource_files
from nmt.inference import limit_kernel_cache
from nmt.messages import log_to_terminal, one_line_errors, stop_on_signals


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="nmt-export", description="Write a folder that translates without torch, with a model card and a web page."
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a checkpoint or a run's folder")
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new folder, or an earlier export to replace")
    parser.add_argument("--precision", choices=["int8", "fp32"], default="int8", help="default: int8")
    parser.add_argument("--no-page", action="store_true", help="leave out translate.html, and so download nothing")
    add_resources(parser)
    arguments = parser.parse_args()
    with one_line_errors():
        log_to_terminal()
        stop_on_signals()  # so that the draft is removed
        limit_kernel_cache()
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # the tracer warns of every packed sequence
        from nmt.deploy.export import export

        files = resource_files(arguments)
        export(
            arguments.run, arguments.folder.expanduser().absolute(), arguments.precision, not arguments.no_page, files
        )
