"""Python source to typed kernel IR.

`translation` is the way in. `syntax` walks the tree and gives each expression one of the `terms`.
What an operator or a function does to terms is one of the `rules`, which know no syntax.
"""

from gpukern.frontend.generated import KernelBuilder
from gpukern.frontend.translation import Translation, translate, translate_library

__all__ = ["KernelBuilder", "Translation", "translate", "translate_library"]
