"""Python source to typed kernel IR.

`translation` is the way in. `syntax` walks the tree and gives each expression one of the `terms`.
What an operator or a function does to terms is one of the `rules`, which know no syntax.
"""

from gpukern.frontend.generated import KernelBuilder
from gpukern.frontend.syntax.source import remember_source
from gpukern.frontend.translation import Translation, translate, translate_library

__all__ = ["KernelBuilder", "Translation", "remember_source", "translate", "translate_library"]
