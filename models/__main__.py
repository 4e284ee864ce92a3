import sys
from pathlib import Path

import onnx

from models import EXAMPLES

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build")
folder.mkdir(parents=True, exist_ok=True)
for name, build in EXAMPLES.items():
    onnx.save(build(), folder / f"{name}.onnx")
