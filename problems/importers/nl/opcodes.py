"""The operators of the format, by their number in it."""

PIECEWISE = 64

# Their names on a tape.
OPCODES = {
    0: "add",
    1: "subtract",
    2: "multiply",
    3: "divide",
    4: "remainder",  # mod
    5: "power",
    6: "positive_difference",  # less
    11: "minimum",
    12: "maximum",
    13: "floor",
    14: "ceil",
    15: "abs",
    16: "negate",
    20: "or",
    21: "and",
    22: "less",
    23: "less_equal",
    24: "equal",
    28: "greater_equal",
    29: "greater",
    30: "not_equal",
    34: "not",
    35: "where",
    37: "tanh",
    38: "tan",
    39: "sqrt",
    40: "sinh",
    41: "sin",
    42: "log10",
    43: "log",
    44: "exp",
    45: "cosh",
    46: "cos",
    47: "atanh",
    48: "atan2",
    49: "atan",
    50: "asinh",
    51: "asin",
    52: "acosh",
    53: "acos",
    54: "sum",
    55: "quotient",  # div
    70: "all",  # forall
    71: "any",  # exists
    72: "where",  # ==> else
    73: "equivalent",  # <==>
    76: "power",  # a constant exponent
    77: "square",
    78: "power",  # a constant base
}

REFUSED = {
    56: "the rounding operator precision",
    57: "the rounding operator round",
    58: "the rounding operator trunc",
    59: "the counting operator count",
    60: "the counting operator numberof",
    61: "the counting operator numberof",
    62: "the counting operator atleast",
    63: "the counting operator atmost",
    65: "if-then-else on strings",
    66: "the counting operator exactly",
    67: "the counting operator !atleast",
    68: "the counting operator !atmost",
    69: "the counting operator !exactly",
    74: "the all-different operator alldiff",
    75: "the all-different operator !alldiff",
}
