"""What do the compute kernels do, and how near the GPU's peak do they run?"""
