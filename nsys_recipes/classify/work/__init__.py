"""What a rank's kernels compute, and for which part of the program: classes, ranges, operators."""
