"""The shapes that a graph layer accepts, on arrays and in models."""

Shape = tuple[int, ...]


def check_layer(a: Shape, x: Shape, w: Shape, is_square: bool) -> None:
    """Raise unless A·X·W exists, and with `is_square` also X + A·X."""
    if not len(a) == len(x) == len(w) == 2 or a[1] != x[0] or x[1] != w[0]:
        raise ValueError(
            "a graph layer needs A of shape (targets, nodes), X of (nodes, inputs) and W of "
            f"(inputs, outputs), got {a}, {x} and {w}"
        )
    if is_square and a[0] != a[1]:
        raise ValueError(f"gin needs a square A, got shape {a}")
