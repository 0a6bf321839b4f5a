from .conventions import Conventions as Conventions, conventions_of as conventions_of
from .differences import describe_changes as describe_changes
from .draws import Sampler as Sampler
from .generation import generate_dataset as generate_dataset
from .layout import (
    ABSENT as ABSENT,
    TEXT as TEXT,
    Array as Array,
    FileLayout as FileLayout,
    block_key as block_key,
    by_block as by_block,
)
from .profiles import Profile as Profile
from .reading import Split as Split, load_dataset as load_dataset
from .samplers import Box as Box, Scaled as Scaled
from .summary import Summary as Summary
