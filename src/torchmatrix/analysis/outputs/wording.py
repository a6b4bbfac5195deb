"""A deviation in a user's terms. `names` are those of the two builds: ours, then theirs."""

from collections.abc import Iterator, Sequence

from torchmatrix.analysis.outputs.quoting import differing_parts, mask_at
from torchmatrix.analysis.outputs.values import TEXTS, Deviation, Spot
from torchmatrix.model.protocol import Leaf
from torchmatrix.model.secret_keys import is_secret_at
from torchmatrix.model.secret_syntax import MASK

Names = tuple[str, str]
_SUBJECTS = {"output": "{}", "gradient": "the gradient of {}", "weight": "{} after training"}


def subject(deviation: Deviation) -> str:
    text = _SUBJECTS[deviation.leaf.role].format(deviation.leaf.name)
    return (
        f"{text} at step {deviation.step}"
        if deviation.step > 1 and deviation.leaf.role != "weight"
        else text
    )


def described(deviation: Deviation, names: Names) -> str:
    ours, theirs = deviation.ours, deviation.theirs
    if not (ours and theirs):
        return f"only {names[0] if ours else names[1]} has {subject(deviation)}"
    if deviation.worst is None:
        return (
            f"{subject(deviation)} is {_form(ours)} in {names[0]} and {_form(theirs)} in {names[1]}"
        )
    if ours.dtype in TEXTS:
        texts = str(deviation.worst.ours), str(deviation.worst.theirs)
        our_part, their_part = differing_parts(*texts, mask_at(deviation.leaf.name), is_exact=True)
        return f"{subject(deviation)} is {contrast(repr(our_part), repr(their_part), names)}"
    if not ours.shape:
        if isinstance(deviation.worst.ours, int) and is_secret_at(
            ours.name, str(deviation.worst.ours)
        ):
            return f"{subject(deviation)} is {contrast(MASK, MASK, names)}"
        return f"{subject(deviation)} {_both(deviation.worst, names)}"
    count = deviation.off or deviation.differing
    text = f"{subject(deviation)} differs in {count:,} of {deviation.size:,} values"
    if deviation.our_nans or deviation.their_nans:
        build, nans = (
            (names[0], deviation.our_nans)
            if deviation.our_nans
            else (names[1], deviation.their_nans)
        )
        text = (
            f"{subject(deviation)} is NaN in {nans:,} of {deviation.size:,} values in {build} alone"
        )
    if deviation.leaf.role == "weight" and deviation.relative_distance < 10:
        text = f"{subject(deviation)} is off by {deviation.relative_distance:.0%} of its change"
    text += f"; the worst, at {list(deviation.worst.index)}, {_both(deviation.worst, names)}"
    if deviation.rows_changed:
        text += f"; the argmax changed in {deviation.rows_changed:,} of {deviation.rows:,} rows"
    return text


def contrast(ours: str, theirs: str, names: Names) -> str:
    """Set two differing values side by side. Masking can make them read alike, so say if it has."""
    if ours == theirs:
        return f"{ours} in both {names[0]} and {names[1]}, but the hidden part differs"
    return f"{ours} in {names[0]} and {theirs} in {names[1]}"


def summary(disputes: Sequence[Deviation], names: Names) -> str:
    """Describe the first disputed result, and say how many other results differ too."""
    results = {(dispute.leaf.role, dispute.leaf.name) for dispute in disputes}
    more = {1: "", 2: "; 1 more result differs"}.get(len(results))
    if more is None:
        more = f"; {len(results) - 1:,} more results differ"
    return described(disputes[0], names) + more


def worst_value(deviation: Deviation, names: Names) -> str:
    if deviation.worst is None or deviation.leaf.dtype in TEXTS or not deviation.leaf.shape:
        return described(deviation, names) if deviation.differing else ""
    return (
        f"{subject(deviation)}, at {list(deviation.worst.index)}, {_both(deviation.worst, names)}"
    )


def tiny_values(deviation: Deviation, names: Names) -> str:
    spot = deviation.largest_tiny
    assert spot
    return (
        f"{deviation.tiny:,} of {deviation.size:,} values of {subject(deviation)} are wholly "
        f"different, but tiny beside the others; the one at {list(spot.index)} "
        f"{_both(spot, names)}"
    )


def notes(deviations: Sequence[Deviation], names: Names) -> Iterator[str]:
    """Yield notes on what is no fault, but may still matter to the code that takes the outputs."""
    outputs = [deviation for deviation in deviations if deviation.leaf.role == "output"]
    if tiny := next(
        (output for output in outputs if output.has_many_tiny and not output.off), None
    ):
        yield tiny_values(tiny, names)
    for deviation in deviations:
        if (
            deviation.ours
            and deviation.ours.nans
            and not (deviation.our_nans or deviation.their_nans)
        ):
            yield (
                f"both have NaN in the same {deviation.ours.nans:,} of {deviation.size:,} values "
                f"of {subject(deviation)}"
            )
            break
    for deviation in outputs:
        if (
            deviation.ours
            and deviation.theirs
            and _strides_changed(deviation.ours, deviation.theirs)
        ):
            yield (
                f"the strides of {subject(deviation)} are {deviation.ours.strides} in {names[0]} "
                f"and {deviation.theirs.strides} in {names[1]}, so a view of it may fail in one"
            )
            break


def _strides_changed(ours: Leaf, theirs: Leaf) -> bool:
    if ours.shape != theirs.shape or ours.strides is None or theirs.strides is None:
        return False
    dimensions = zip(ours.shape, ours.strides, theirs.strides, strict=False)
    return any(
        size > 1 and our_stride != their_stride for size, our_stride, their_stride in dimensions
    )


def _form(leaf: Leaf) -> str:
    has_shape = leaf.shape and leaf.dtype not in TEXTS
    return f"{leaf.dtype} of shape {list(leaf.shape)}" if has_shape else leaf.dtype


def _both(spot: Spot, names: Names) -> str:
    ours, theirs = repr(spot.ours), repr(spot.theirs)
    if isinstance(spot.ours, float) and isinstance(spot.theirs, float):
        for digits in (4, 6, 9, 17):  # Use the fewest digits that show the difference.
            ours, theirs = (f"{value:.{digits}g}" for value in (spot.ours, spot.theirs))
            if ours != theirs:
                break
        ours, theirs = ours.replace("nan", "NaN"), theirs.replace("nan", "NaN")
    return f"is {ours} in {names[0]} and {theirs} in {names[1]}"
