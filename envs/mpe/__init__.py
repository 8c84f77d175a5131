"""The multi-agent particle environments of Lowe et al. (2017), as the mpe2 package plays them."""

from .adversary import SimpleAdversary
from .crypto import SimpleCrypto
from .push import SimplePush
from .reference import SimpleReference
from .simple import Simple
from .speaker_listener import SimpleSpeakerListener
from .spread import SimpleSpread
from .tag import SimpleTag
from .world_comm import SimpleWorldComm

__all__ = [
    "Simple",
    "SimpleAdversary",
    "SimpleCrypto",
    "SimplePush",
    "SimpleReference",
    "SimpleSpeakerListener",
    "SimpleSpread",
    "SimpleTag",
    "SimpleWorldComm",
]
