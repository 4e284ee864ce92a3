from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image, features
from support import picture, save_picture

import prepfold
from models.net import Net
from prepfold.io.picture_sets import PictureSet


def save_model(*shapes):
    net = Net(11)
    inputs = [net.input(shape, f"in{number}") for number, shape in enumerate(shapes)]
    onnx.save(net.model(*(net.op("Relu", each) for each in inputs)), "model.onnx")


def pixels_in(path):
    return np.load(path)[0].transpose(1, 2, 0)


def test_a_folder_gives_all_that_pillow_opens_and_counts_the_rest(cli):
    save_model([1, 3, 8, 8])
    formats = {"a.jfif": "JPEG", "b": "PNG", "deep/er/c.TGA": "TGA"}
    formats |= {"e.avif": "AVIF"} if "avif" in features.get_supported() else {}
    for number, (name, form) in enumerate(formats.items()):
        (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(8, 8, number)).save(path, form)
    for name in ("labels.csv", "README", ".DS_Store"):
        Path("in", name).touch()
    packed = prepfold.pack("model.onnx", "in", "set", target="rk3588")
    assert packed.files == len(formats)
    assert "Skipped 2 files that are no pictures: README, labels.csv." in packed.notes
    for number, name in enumerate(formats):
        assert np.array_equal(pixels_in(f"set/{number:04}.npy"), Image.open(Path("in", name)))
    assert prepfold.convert("model.onnx", images=["in"]).warnings == packed.notes[-1:]


def fill(*names):
    """Each PNG is another picture, and the rest are text."""
    for seed, path in enumerate(map(Path, names)):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".png":
            save_picture(path, 8, 8, seed)
        else:
            path.write_text("text")


def names_in(pictures):
    return [file.as_posix() for file in pictures.files]


def test_links_are_followed_once_and_never_upwards(cli):
    save_model([1, 3, 8, 8])
    fill("in/own/a.png", "far/away/b.png", "far/neighbour.png", "neighbour.png", "c.png")
    links = {"in/linked": "../far/away", "in/twice": "linked", "in/alias": "own", "in/c.png": "../c.png"}
    links |= {"in/self": ".", "in/own/up": "../..", "far/away/up": "..", "far/away/back": "../../in"}
    for link, target in links.items():
        Path(link).symlink_to(target)
    pictures = PictureSet.of(["in"])
    assert (names_in(pictures), pictures.notes) == (["in/c.png", "in/linked/b.png", "in/own/a.png"], [])
    assert prepfold.pack("model.onnx", "in", "set", target="rk3588").files == 3
    assert np.array_equal(pixels_in("set/0001.npy"), picture(8, 8, 1))


@pytest.mark.parametrize("target", ["unmounted", "link"])
def test_a_link_that_leads_nowhere_is_refused(cli, target):
    fill("in/a.png")
    Path("in/link").symlink_to(target)
    with pytest.raises(prepfold.InputError, match=f"link is a link to {target}"):
        PictureSet.of(["in"])


@pytest.mark.parametrize("length", [0, 20, 100])
def test_a_damaged_picture_is_refused_by_name(cli, length):
    fill("in/a.png", "in/b.png", "in/c.png")
    Path("in/b.png").write_bytes(Path("in/b.png").read_bytes()[:length])
    with pytest.raises(prepfold.InputError, match=r"b\.png"):
        PictureSet.of(["in"])


@pytest.mark.parametrize("labels", ["{}.txt {}.xml {}.json", "labels/{}.txt depth/{}.npy", "{}.png.json", "gt_{}.txt"])
def test_labels_do_not_outvote_their_pictures(cli, labels):
    files = [f"in/{name}".format(number) for name in ["{}.png", *labels.split()] for number in range(3)]
    fill(*files, "in/classes.txt", "in/README.md")
    assert names_in(PictureSet.of(["in"])) == ["in/0.png", "in/1.png", "in/2.png"]


@pytest.mark.parametrize("suffix", [".heic", ".npy", ".txt"])
def test_a_folder_of_mostly_other_files_is_refused(cli, suffix):
    fill("in/cover.png", *(f"in/{number}{suffix}" for number in range(4)))
    with pytest.raises(prepfold.InputError, match=r"Most files in in are no pictures: only 1 of 5"):
        PictureSet.of(["in"])


def test_copies_are_one_picture(cli):
    fill("in/a.png", "in/z.png")
    for number in range(10):
        Path(f"in/copy{number}.png").write_bytes(Path("in/a.png").read_bytes())
    Image.open("in/a.png").save("in/b.bmp")
    Image.fromarray(picture(8, 8).reshape(4, 16, 3)).save("in/wide.png")
    pictures = PictureSet.of(["in"])
    assert names_in(pictures) == ["in/a.png", "in/wide.png", "in/z.png"]
    assert pictures.notes == ["Skipped 11 copies of other pictures: b.bmp, copy0.png, copy1.png, ...."]


def test_samples_are_copies_only_if_all_their_files_are(cli):
    fill("a.png")
    np.save("one.npy", [1]), np.save("same.npy", [1]), np.save("two.npy", [2])
    Path("list.txt").write_text("a.png one.npy\na.png two.npy\na.png same.npy")
    assert names_in(PictureSet.of(["list.txt"])) == ["a.png", "one.npy", "a.png", "two.npy"]


def test_a_set_without_the_calibration_pictures(cli):
    fill("calibration/a.png", "test/b.png")
    Image.open("calibration/a.png").save("test/renamed.bmp")
    calibration = PictureSet.of(["calibration"])
    rest = PictureSet.of(["test"]).without(calibration)
    assert names_in(rest) == ["test/b.png"]
    assert rest.notes == ["Skipped 1 picture that is also for calibration: renamed.bmp."]
    assert calibration.without(calibration).samples == ()


def test_a_dataset_txt_is_read_from_its_own_folder(cli):
    save_model([1, 3, 8, 8])
    Path("data/my photos").mkdir(parents=True)
    first, second = save_picture("data/my photos/a b.png", 8, 8, 1), save_picture("data/c.png", 8, 8, 2)
    Path("data/dataset.txt").write_bytes(b"\xef\xbb\xbf./c.png \r\n\r\nmy photos\\a b.png\r\n")
    assert cli("pack", "model.onnx", "data/dataset.txt", "-o", "set", "--target", "rk3588").exit_code == 0
    assert np.array_equal([pixels_in("set/0000.npy"), pixels_in("set/0001.npy")], [second, first])
    Path("data/dataset.txt").write_text("c.png\nd.png\n")
    refused = cli("pack", "model.onnx", "data/dataset.txt", "-o", "other")
    assert refused.exit_code == 2
    assert "Line 2" in refused.stderr


def test_several_inputs_get_one_set(cli):
    save_model([1, 3, 8, 8], [1, 3, 8, 8])
    Path("in").mkdir()
    left, right = save_picture("in/left.png", 8, 8, 1), save_picture("in/right.png", 8, 8, 2)
    prepfold.pack("model.onnx", "in", "same", target="rk3588")
    assert Path("same/dataset.txt").read_text() == "0000.0.npy 0000.1.npy\n0001.0.npy 0001.1.npy\n"
    assert np.array_equal(pixels_in("same/0001.1.npy"), right)
    Path("pairs.txt").write_text("in/left.png in/right.png")
    prepfold.pack("model.onnx", "pairs.txt", "pairs", target="rk3588")
    assert np.array_equal([pixels_in("pairs/0000.0.npy"), pixels_in("pairs/0000.1.npy")], [left, right])
    prepfold.pack("model.onnx", "pairs.txt", "calibration", target="horizon-x5")
    assert np.array_equal(np.fromfile("calibration_1/0000.bin", np.float32), right.transpose(2, 0, 1).ravel())


def test_an_input_that_is_no_image_comes_from_the_list(cli):
    save_model([1, 3, 8, 8], [1, 2])
    Path("in").mkdir()
    save_picture("in/a.png", 8, 8), np.save("size.npy", [[3, 4]])
    assert "'in0' alone" in " ".join(prepfold.pack("model.onnx", "in", "part", target="rk3588").notes)
    Path("all.txt").write_text("in/a.png size.npy")
    prepfold.pack("model.onnx", "all.txt", "whole", target="rk3588")
    assert np.load("whole/0000.1.npy").tolist() == [[3, 4]]


def test_a_32_bit_tiff_is_the_picture_or_is_refused(cli):
    save_model([1, 3, 8, 8])
    gray = picture(8, 8)[..., 0].astype(np.int32)
    Image.fromarray(gray).save("bytes.tif"), Image.fromarray(gray * 300).save("wide.tif")
    assert np.array_equal(prepfold.pack("model.onnx", "bytes.tif").array[0, 1], gray)
    with pytest.raises(prepfold.InputError, match="which is white"):
        prepfold.pack("model.onnx", "wide.tif")


@pytest.mark.parametrize("mode", ["vendor", "insert"])
def test_svp_gets_the_list_that_its_command_names(cli, mode):
    save_model([1, 3, 8, 8])
    Path("in").mkdir()
    pixels = save_picture("in/a.png", 8, 8)
    result = prepfold.convert("model.onnx", "out.onnx", target="ss928-svp", preset="unit", preprocess=mode)
    prepfold.pack("out.onnx", "in", "calibration")
    [line] = Path(result.settings.command[-1].rpartition(":")[2]).read_text().splitlines()
    listed = np.array(Image.open(line)) if mode == "vendor" else np.array(line.split(), float).reshape(3, 8, 8)
    assert np.array_equal(listed, pixels if mode == "vendor" else pixels.transpose(2, 0, 1))
