from . import commands as commands
from . import config as config
