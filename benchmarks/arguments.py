"""The command line of the benchmarks that build real models with a vendor's tool."""

import argparse
from pathlib import Path


def building(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("python", help="an interpreter with the vendor's tool")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--calibration", required=True, type=Path)
    parser.add_argument("--images", required=True, type=Path)
    return parser
