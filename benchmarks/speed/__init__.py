"""Speed: time, memory, and the compilers' estimates of cost."""
