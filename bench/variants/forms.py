"""What a family's <family>_torch.py gives compare_forms.py: FORMS, a dict from the names of its cases to Forms."""

from collections.abc import Callable, Iterator

from torch import Tensor

# A case's arrays by name, each of rank 4.
Arrays = dict[str, Tensor]
# One forward pass. It returns the elements of the case's "out", in any shape.
Run = Callable[[], Tensor]
# Yields each way in which a PyTorch user could run the case, with a label. The fastest counts. Whatever depends on the
# shapes alone, such as a mask, is made before the yield and is not timed; nor is the first call, which may compile.
Forms = Callable[[Arrays], Iterator[tuple[str, Run]]]
