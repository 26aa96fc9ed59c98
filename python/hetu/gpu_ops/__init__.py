"""The graph's constructors and the Executor. Despite the classic name, they serve every device."""

from .._node import Op as Op
from .._variable import PlaceholderOp as PlaceholderOp
from .._variable import Variable as Variable
from .._variable import placeholder_op as placeholder_op
from .attention import *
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
from .executor import *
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
from .servers import *
from .shape import *
from .slicing import *
from .transfer import *
