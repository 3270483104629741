"""`python -m spotwright_runtime.ci.host --settings FILE --state-dir DIR --scratch-dir DIR --root DIR`"""

import argparse
import logging
import os
import signal
import sys
from pathlib import Path

from spotwright_runtime.ci.host import log_upload, processes
from spotwright_runtime.ci.host.aws import HostClient
from spotwright_runtime.ci.host.layout import Layout
from spotwright_runtime.ci.host.lifecycle import Lifecycle, allow
from spotwright_runtime.ci.host.settings import RunnerHostSettings
from spotwright_runtime.cloud.aws.session import Aws
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.cloud.transport import Transport
from spotwright_runtime.host.context import HostFault
from spotwright_runtime.host.exit_codes import FAILED_STATUS
from spotwright_runtime.protocol import formats

log = logging.getLogger("spotwright_runtime.ci.host")


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m spotwright_runtime.ci.host", description="Runs a CI runner's host."
    )
    parser.add_argument("--settings", type=Path, required=True, help="the host's settings, as JSON")
    parser.add_argument("--state-dir", type=Path, required=True, help="shared with the agent and watchdog")
    parser.add_argument("--scratch-dir", type=Path, required=True, help="where the runner goes")
    parser.add_argument("--root", type=Path, required=True, help="the system to set up: / on a machine")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    layout = Layout(arguments.root.resolve(), arguments.state_dir.resolve(), arguments.scratch_dir.resolve())
    os.environ["PATH"] = layout.search_path
    os.umask(0o022)
    try:
        for folder in (layout.state, layout.scratch):
            folder.mkdir(parents=True, exist_ok=True)
        settings = formats.decode(RunnerHostSettings, arguments.settings.read_bytes())
        aws = Aws(settings.machine_region or settings.region, Transport(), os.environ)
        machine = aws.metadata.identity()
    except CloudError as error:
        log.error("Cannot learn which machine this is: %s", error)
        return 1  # systemd tries again, until the boot deadline.
    except (OSError, formats.FormatError) as error:
        log.error("failed: cannot start from %s: %s", arguments.settings, error)
        return FAILED_STATUS
    key = settings.log_prefix + machine.host_id
    upload = (
        log_upload.start(layout, settings.region, settings.store_url, key) if settings.log_prefix else None
    )
    log.info("Started on %s, a %s in %s", machine.host_id, machine.machine_type, machine.zone)
    client = HostClient(aws, settings.parameter_prefix, machine.host_id)
    lifecycle = Lifecycle(settings, layout, client, machine.machine_type)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: lifecycle.terminate())
    processes.adopt_orphans()
    try:
        lifecycle.run()
    except Exception as error:
        if not isinstance(error, (HostFault, OSError)):
            log.exception("Unexpected error")
        client.report_failure(str(error) or type(error).__name__)
        return FAILED_STATUS
    finally:
        if upload:
            upload.close()
        allow(layout, 0, "done")
    return 0


if __name__ == "__main__":
    sys.exit(main())
