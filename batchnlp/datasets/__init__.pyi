from .conventions import Conventions as Conventions, conventions_of as conventions_of
from .generation import generate_dataset as generate_dataset
from .layout import Array as Array, FileLayout as FileLayout
from .reading import Split as Split, load_dataset as load_dataset
from .samplers import Box as Box, Sampler as Sampler, Scaled as Scaled
from .summary import Summary as Summary
