"""What a vendor declares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from prepfold.errors import Refusal
from prepfold.preprocess.description import Description
from prepfold.preprocess.imported import Imported
from prepfold.preprocess.reference import Array
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.targets.verdicts import Verdict
from prepfold.vendors.backend import Backend
from prepfold.vendors.spec import Checking, ModelSpec
from prepfold.vendors.stages import require
from prepfold.vendors.tensor_attributes import Attributes

Interval = tuple[float, float]
_PACKED_BYTES = {"source_layout": "nhwc", "source_dtype": "uint8"}


@dataclass(frozen=True)
class Flag:
    """A flag of `audit` that says more about one of the vendor's files."""

    key: str
    choices: tuple[str, ...]
    help: str

    @property
    def name(self) -> str:
        return f"--{self.key.replace('_', '-')}"


@dataclass(frozen=True)
class FileFormat:
    """The vendor's settings, as `--from` reads them."""

    title: str
    sign: str
    """A pattern that only such files have."""
    read: Callable[[str], list[Imported]]
    check: Callable[[str, Checking], Iterable[Verdict]]
    flags: Sequence[Flag] = ()


@dataclass(frozen=True)
class CalibrationFormat:
    """How a vendor's tool wants its calibration set."""

    documented: bool = False
    normalized_by_tool: bool = False
    """The tool applies its own mean and scale to the set. Otherwise the set holds the graph's input."""
    holds_codes: bool = False
    """Its mean is of the frame's integers, not of the pixels that they stand for."""
    raw: bool = False
    """Bare values in place of .npy."""
    listed: bool = True
    """In a `dataset.txt`. Otherwise the tool reads every file in the folder."""
    as_text: bool = False
    """Each input also has an `input_N.txt`, with a picture's path on each line, or else a sample's numbers."""


@dataclass(frozen=True)
class NativeBuffer:
    array: Array
    layout: str
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Plane:
    """A part of a frame that the compiled model takes as an input of its own, in bytes with the channels last."""

    suffix: str
    """What the compiler appends to the input's name."""
    height: int
    width: int
    channels: int
    row_stride: int
    """In bytes, with the padding."""


@dataclass(frozen=True)
class PythonRuntime:
    """The vendor's part of a Python runner."""

    source: Path
    """A module with the class of runners/standalone/chip.pyi."""
    constants: Callable[[ModelSpec], Mapping[str, object]]
    """The values of that module's constants."""


@dataclass(frozen=True)
class Vendor:
    """All that the rest of prepfold knows of a vendor."""

    name: str
    """As target files and `--for` spell it."""

    # Settings
    suffix: str
    write: Callable[[ModelSpec], Settings]
    """Refuses what the vendor cannot express."""
    simulate_stage: Callable[[Array, Description, Chip], Array] | None = None
    """From a frame to the graph's input, by the values that `write` gives, with the hardware's own rounding."""
    rounding: float = 0.01
    """The most that this can be off, in pixel levels."""
    file_format: FileFormat | None = None
    assumed_chip: Callable[[str | None, str | None], Chip | None] = lambda precision, own_file: None
    """Without a target, from the precision and the text of one of the vendor's own files."""
    builds_model: bool = False
    """Its settings drive the compiler, so they are worth having without any preprocessing."""
    is_library: bool = False
    """It preprocesses on the host, so it goes with any chip."""
    has_dynamic_stage: bool = False

    # Buffers
    usual_source: Callable[[Chip | None], Mapping[str, str]] = lambda chip: _PACKED_BYTES
    check_source: Callable[[Description], None] = lambda d: None
    """Raises InputError for frames that its runtime never takes."""
    padded: Callable[[Array, Description], Array] = lambda frame, d: frame
    """A frame as its input stage reads it from memory."""
    frame_notes: Callable[[Description, Chip], Iterable[str]] = lambda d, chip: ()
    calibration: Callable[[Chip], CalibrationFormat] = lambda chip: CalibrationFormat()
    native_buffer: Callable[[Array, Chip | None, Attributes, Callable[[], Interval]], NativeBuffer] | None = None
    """For a tensor, as the NPU itself reads it. The last argument gives the range of such tensors."""
    native_stride: Callable[[int, Chip], int | None] = lambda width, chip: None
    """The pixels in a row of a picture that the NPU itself reads, if that is known."""
    planes: Callable[[Description, Chip], Sequence[Plane]] = lambda d, chip: ()
    """The inputs into which its input stage splits a frame; none if it takes the frame whole."""

    python_runtime: PythonRuntime | None = None
    c_runtime: Callable[[Chip], Path | None] = lambda chip: None
    """The folder with its part of the C library: `chip.c` and `chip.cmake`."""
    fixes: Mapping[str, str] = field(default_factory=dict)
    """What `diagnose` advises, by the id of a mistake."""

    # Compiling
    model_suffix: str = ".bin"
    """Of the chip's own model."""
    backend: Callable[[Chip], Backend | None] = lambda chip: None
    """Its compiler, where prepfold can run it."""
    takes_wide: bool = False
    """Its settings can keep chosen nodes in 16 bits."""
    takes_ranges: bool = False
    """Its settings can give a tensor's range."""
    reads_qdq: bool = False
    """It has no calibrator, and gets a QDQ model with all that the plan says."""
    takes_sizes: bool = False
    """One artifact may take several shapes. It then takes neither of the above."""
    widening_calibrators: tuple[str, ...] = ()
    """Those that choose nodes for 16 bits themselves."""

    def settings(self, spec: ModelSpec) -> Settings:
        require(self.takes_wide or not spec.plan.wide, "the model asks for nodes in 16 bits, which its tool cannot do")
        require(self.takes_sizes or not spec.sizes, "the model has several shapes, and its tool takes one")
        takes_ranges = self.takes_ranges or self.reads_qdq
        require(takes_ranges or not spec.plan.ranges, "the model brings ranges, which its tool does not take")
        return self.write(spec)


def _refuse(spec: ModelSpec) -> Settings:
    raise Refusal("the target has no vendor")


NO_VENDOR = Vendor("", "", _refuse)
