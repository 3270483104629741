"""Every private name that the samples are written and read with. When code moves, only this file follows."""

# ruff: noqa: F401
from spotwright.delivery import fetch, user_data
from spotwright.prices.book import find_book
from spotwright.report.lines import Reader as EventReader
from spotwright_runtime.ci import label
from spotwright_runtime.ci.aws import envelope as ci_envelope
from spotwright_runtime.ci.aws.table import DynamoTable
from spotwright_runtime.ci.control.consoles import KeptConsole
from spotwright_runtime.ci.control.operator_records import EndedByHand, Heartbeat
from spotwright_runtime.ci.control.records import Deferred, HostRecord, RepoList, Reruns, RunRecord, Shared
from spotwright_runtime.ci.control.state_store import StateStore as CiLedger
from spotwright_runtime.ci.host.aws import HostClient as Link
from spotwright_runtime.ci.host.settings import RunnerHostSettings
from spotwright_runtime.ci.messages import JobSeen, MachineSeen, RunEnded
from spotwright_runtime.ci.registration import Registration
from spotwright_runtime.ci.settings import SETTINGS_KEY as CI_SETTINGS_KEY
from spotwright_runtime.ci.settings import CiSettings
from spotwright_runtime.controller.azure_sets import Notes as AzureNotes
from spotwright_runtime.controller.lock import Lock
from spotwright_runtime.controller.lock import StoredState as ControllerRecord
from spotwright_runtime.controller.observe import NOTICES
from spotwright_runtime.controller.settings import SETTINGS_KEY, ControllerSettings
from spotwright_runtime.controller.telemetry import CURSOR_KEY, Cursor
from spotwright_runtime.controller.telemetry import _count as count_events
from spotwright_runtime.host.azure_monitor import TallyingRecorder, Telemetry
from spotwright_runtime.protocol import deadline_index, events, metrics, notice, schedule
from spotwright_runtime.protocol import pool_store as roster
from spotwright_runtime.protocol.formats import decode, encode
from spotwright_runtime.protocol.health import Tally
from spotwright_runtime.protocol.host_settings import HostSettings
from spotwright_runtime.tasks import archive, batches, cancel, logs, record, task
from spotwright_runtime.worker.checkpoints import Checkpoints
from spotwright_runtime.worker.slot import _dead_letter as dead_letter
from spotwright_runtime.worker.workspace import Workspace
from spotwright_sandbox.cli import drill as drill_command
from spotwright_sandbox.drills.timeline import Timeline
