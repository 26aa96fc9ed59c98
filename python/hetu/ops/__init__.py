"""The operators: a module of constructors for each family."""

from .attention import *
from .bitwise import *
from .collectives import *
from .comparison import *
from .control import *
from .creation import *
from .custom import *
from .dispatch import *
from .distgcn import *
from .dropout import *
from .elementwise import *
from .embedding import *
from .experts import *
from .image import *
from .indexing import *
from .jpeg import *
from .loss import *
from .normalization import *
from .product import *
from .recurrence import *
from .reduction import *
from .server_nodes import *
from .shape import *
from .slicing import *
from .transfer import *
from .windows import *
