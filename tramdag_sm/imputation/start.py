"""The rows from which the first models learn."""

from dataclasses import dataclass, replace

from tramdag_sm.arrays import Array
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.weighting.working import Adjusters
from tramdag_sm.imputation.cells import Cells
from tramdag_sm.imputation.selection import Roles
from tramdag_sm.imputation.working import ImputationKinds
from tramdag_sm.rows.table import Table

_MANY_LEVELS = 60


@dataclass(frozen=True, eq=False)
class Start:
    """The ``table`` has a hot deck in its blanks, and gains the working models' private columns."""

    roles: Roles
    cells: Cells
    kinds: ImputationKinds
    table: Table

    def describes(self, is_personal: bool) -> Array:
        """Flag the rows that a model of rows, or of people, describes."""
        return self.cells.is_earliest | (not is_personal)

    def adjusters(
        self, network: Network, variables: list[str], name: str | None = None
    ) -> Adjusters:
        """Collect the nodes' terms in these ``variables``, for a working model of ``name``.

        A factor of very many levels, such as matched sets, would make every draw slow. It enters
        through what is observed of ``name`` in the other rows of the same level.
        """
        adjusters = Adjusters.of(network, network.graph.order, variables)
        large = {k: f for k, f in adjusters.factors.items() if len(f.levels or ()) > _MANY_LEVELS}
        terms = [term for term in adjusters.terms if large.keys().isdisjoint(term)]
        for code, factor in large.items() if name is not None else ():
            for k, column in enumerate(self.cells.of_mates(str(name), factor.values(self.table))):
                self.table.columns[private := f"\0{name} by {code} {k}"] = column
                terms.append((private,))
        private_columns = [term[0] for term in terms if term[0].startswith("\0")]
        return replace(adjusters, variables=variables + private_columns, terms=terms)
