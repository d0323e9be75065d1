"""What the routes work with. The daemon builds these."""

from collections.abc import Callable
from dataclasses import dataclass

from appliance.access.callers import Access
from appliance.board.history import History
from appliance.board.readings import Sensors
from appliance.core.home import Home
from appliance.core.recent_log import RecentLog
from appliance.models.downloads.manager import Downloads
from appliance.models.library import Library
from appliance.models.sources.file_list import Machine
from appliance.serving.inference import Inference
from appliance.serving.prompt_cache import CacheManager
from appliance.serving.queries import Retrieval
from appliance.serving.speeds import Speeds
from appliance.serving.tracker import RequestTracker
from appliance.store.config import Configuration
from appliance.workers.manager import WorkerManager


@dataclass(frozen=True)
class Services:
    home: Home
    # The host and port of the daemon's socket.
    listening: tuple[str, int]
    access: Access
    config: Configuration
    library: Library
    downloads: Downloads
    residency: WorkerManager
    caching: CacheManager
    inference: Inference
    retrieval: Retrieval
    activity: RequestTracker
    speeds: Speeds
    log: RecentLog
    sensors: Sensors
    history: History
    machine: Callable[[], Machine]
