"""Saving and reading whole files."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tramdag_sm.causal.covariance import with_cohort, without_rows
from tramdag_sm.fit.node_estimate import NodeEstimate
from tramdag_sm.rows.sample import Sample
from tramdag_sm.saving.archive import Location, explained, pack, unpack, write_atomically
from tramdag_sm.saving.codec import Context, Reader, Record, Writer
from tramdag_sm.saving.contents import Saved
from tramdag_sm.saving.expressions import resolve
from tramdag_sm.saving.rows import SavedRows
from tramdag_sm.saving.schema import ROOT

MOST_ITEMS = 50  # of a constant that is stored

_Nodes = Iterable[NodeEstimate]
Schema = Mapping[str, Record]


def _build(schema: Schema, document: Any, arrays: list[Any], namespace: Mapping[str, Any]) -> Saved:
    context = Context()
    reader = Reader(schema, context, arrays)
    context.namespace = resolve(reader.read(document["needs"], "[text]"), namespace)
    for record in document["records"]:
        reader.add(record)
    return reader.read(document["root"], ROOT)


def read_file(schema: Schema, path: Location, namespace: Mapping[str, Any]) -> Saved:
    """Return what a file holds."""
    name = repr(str(path))
    document, arrays = unpack(Path(path).expanduser().read_bytes(), name)
    with explained(f"{name} is not a valid model file"):
        return _build(schema, document, arrays, namespace)


def _context(nodes: _Nodes, keeps_rows: bool) -> Context:
    context = Context(most_items=MOST_ITEMS, keeps_rows=keeps_rows)
    for node in nodes:
        # Anything with a value for each row, or for most of them, is past this limit.
        context.most_items = min(context.most_items, max(node.counts.used // 2, 1))
        context.ranges |= node.structure.ranges
        for factor in node.structure.predictors.factors:
            if factor.expression.is_column and factor.levels is not None:
                context.levels[factor.expression.variables[0]] = factor.levels
    return context


def _with_rows(saved: Saved, rows: SavedRows | None) -> Saved:
    """Attach the ``rows`` to keep; if there are none, drop all that describes single rows."""
    if not saved.nodes:
        return replace(saved, state=saved.state if rows else saved.state.without_rows(), rows=rows)
    network = with_cohort(saved.state) if rows else without_rows(saved.state)
    nodes = {k: replace(saved.nodes[k], state=node, rows=rows) for k, node in network.nodes.items()}
    return replace(saved, state=network, rows=rows, nodes=nodes)


def _rows(sample: object, nodes: _Nodes, remove_data: bool) -> SavedRows | None:
    if remove_data:
        for node in nodes:
            node.structure.check_privacy(node.counts)
        return None
    if any(node.pooling for node in nodes):
        raise ValueError(
            "A pooled fit is saved without its rows. Pass them to the loaded fit as `population=`, "
            "which imputes them again with the same seed, or save the frames of `impute()`."
        )
    if not isinstance(sample, Sample):
        raise ValueError(
            "This result holds no rows in memory to keep: they were removed, or are in a Dask "
            "DataFrame. Save it with `remove_data=True`."
        )
    return SavedRows.of(sample, [node.structure for node in nodes])


def write_file(schema: Schema, path: Location, saved: Saved, remove_data: bool) -> None:
    """Save a node or a DAG, and unless ``remove_data`` its rows."""
    nodes = [node.state for node in saved.nodes.values() or [saved]]
    saved = _with_rows(saved, _rows(saved.state.rows, nodes, remove_data))
    context = _context(nodes, saved.rows is not None)
    writer = Writer(schema, context)
    try:
        root = writer.write(saved, saved.record)
        document = {"needs": sorted(context.namespace), "root": root, "records": writer.records}
        content = pack(document, writer.arrays)
        # Find out now, while the model is still in memory, if the file would not open.
        _build(schema, *unpack(content, "The file"), context.namespace)
    except ValueError as error:
        raise ValueError(f"This model cannot be saved: {str(error).rstrip('.')}.") from error
    write_atomically(path, content, private=context.keeps_rows)
