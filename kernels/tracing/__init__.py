"""Python with loops and branches, traced into LLVM for either device."""
