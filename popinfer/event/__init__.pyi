from .analysis import EventAnalysis as EventAnalysis
from .config import EventConfig as EventConfig
from .config import SamplerConfig as SamplerConfig
from .network import DEFAULT_TIME as DEFAULT_TIME
from .network import Detectors as Detectors
from .network import Network as Network
