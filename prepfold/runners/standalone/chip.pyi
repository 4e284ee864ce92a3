from pathlib import Path

import numpy as np

class Chip:
    """What a vendor's part defines. Without a choice of `simulator`, it prefers the board."""

    def __init__(self, folder: Path, simulator: bool | None) -> None: ...
    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """From tensors in the graph's shapes to dequantized outputs."""

    def close(self) -> None: ...
