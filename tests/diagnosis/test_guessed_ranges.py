import numpy as np
import onnx
from boards import calibration_tensors, noisy_model, quantized
from onnxruntime.quantization import CalibrationMethod

from prepfold.diagnosis.calibration import RAREST, Calibration
from prepfold.diagnosis.simulations import surely_on_chip
from prepfold.graph.inference import infer
from prepfold.graph.storage import load_graph
from prepfold.quantization.statistics import Collector, with_zero


def test_trimming_simulations_come_closer_to_the_ranges_of_a_percentile_calibrator(
    cli,
):
    graph = infer(load_graph(model := noisy_model("leaky")))
    collector = Collector(graph, surely_on_chip(graph))
    board = quantized(model, calibrate_method=CalibrationMethod.Percentile, extra_options={"CalibPercentile": 99.99})
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in board.graph.initializer}
    theirs = 255 * np.array([constants[f"{name}_scale"] for name in collector.tensors])
    seen, bulks = (
        with_zero(collector.ranges([{"image": each} for each in calibration_tensors()], rarest))
        for rarest in (0, RAREST)
    )
    known = Calibration(seen, is_known=True)
    ours = np.array([np.ptp(known.ranges(known.trimming(bulks, seed, True)), axis=1) for seed in range(32)])
    untrimmed = np.ptp(known.ranges(np.zeros(len(theirs))), axis=1)
    assert (np.abs(ours - theirs).min(axis=0) < (untrimmed - theirs) / 3).all()
