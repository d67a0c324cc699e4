from .options import InputFiles as InputFiles
from .options import find_file as find_file
