"""Python source to typed kernel IR.

`translation` is the way in. `statements`, `loops`, `expressions` and `calls` walk the syntax tree,
with the variables in `paths`, and give each expression a term from `values`. What an operator or a
function does to terms is a rule, which knows no syntax; `rules` has the table of them.
"""

from gpukern.frontend.source import remember_source
from gpukern.frontend.translation import Translation, translate, translate_library

__all__ = ["Translation", "remember_source", "translate", "translate_library"]
