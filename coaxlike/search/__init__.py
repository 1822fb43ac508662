"""Policies that search a tree, by an environment's rules or by a learned model.

The search is that of mctx, which comes with the ``search`` extra.
"""

from coaxlike._base.public import publish
from coaxlike.search.base import SearchResult as SearchResult
from coaxlike.search.by_model import ModelSearch as ModelSearch
from coaxlike.search.by_model import ModelStep as ModelStep
from coaxlike.search.by_rules import RulesSearch as RulesSearch
from coaxlike.search.methods import PUCT as PUCT
from coaxlike.search.methods import Gumbel as Gumbel

publish(globals())
