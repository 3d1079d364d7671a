"""What a writer must restore when the newest records have been lost."""

from msgspec.structs import replace

from jobs.store.commit_log import Store
from jobs.store.moves import read_moves, resolve_move
from jobs.store.records import Commit


def plan_recovery(store: Store) -> Commit:
    """Return a change that restores the erasure digests, and stops using arrays that lost commits merged.

    Those arrays are deleted, and their merged arrays would otherwise expire as unreferenced. Images are
    pointed to the merged arrays. Feature blocks are dropped, so that their values are computed again.
    """
    state = store.state
    change = Commit(erased=state.erased or None)
    moves = read_moves(store.storage)
    stored_names = set(store.storage.list_directory("arrays"))
    resolved_moves = {
        name: resolve_move(moves, name) for name in state.get_referenced_arrays() & moves.keys()
    }
    change.blocks = {entry.array: None for entry in state.columns.blocks if entry.array in resolved_moves}
    for row in state.iter_images():
        move = resolved_moves.get(row.array)
        if move and move.info and move.target in stored_names:
            change.arrays[move.target] = move.info
            change.images[row.id] = replace(row, array=move.target, index=move.start + row.index)
    return change
