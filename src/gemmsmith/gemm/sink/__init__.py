"""Where the sums go: through the epilogue to D, or first to a workspace as partial sums."""
