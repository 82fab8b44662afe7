import os

# Tests mean the CPU unless they start the simulator, even on a machine that has a GPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
