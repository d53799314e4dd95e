"""Assembly text in and out, and LLVM."""
