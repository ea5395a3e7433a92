"""Options that combine with the agents: `recurrent`, `hindsight` and `curiosity`."""

from kerasrl.options.curiosity import ICM, RND
from kerasrl.options.frame_stack import FrameStack
from kerasrl.options.hindsight import Hindsight
from kerasrl.options.imitation import Imitation
from kerasrl.options.inheritance import Inheritance
from kerasrl.options.recurrent import Recurrent

__all__ = ["ICM", "RND", "FrameStack", "Hindsight", "Imitation", "Inheritance", "Recurrent"]
