"""Devices and precisions. The tests on a real card skip where there is none."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import manyshot
from manyshot.core.errors import InputError, ModelError, UnreadableImage
from manyshot.core.items import Item
from manyshot.core.options import Hardware
from manyshot.core.terminal import SaidOnce
from manyshot.encoders import encoder, hardware, images
from manyshot.encoders.checkpoint import fetch_checkpoint
from manyshot.encoders.hardware import choose_device, load_tower
from manyshot.encoders.onnx_tower import OnnxTower
from manyshot.encoders.presets import PRESETS, EncoderSpec, encoders_for
from manyshot.encoders.tower import Stage
from manyshot.store.features import Features
from tests.local.test_graphs import agreement, crops, encode
from tests.support import read_rows
from tests.tiny_models import SQUARE, TOWER

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

from manyshot.encoders.torch_tower import StagedTower, TorchDevice, TorchTower  # noqa: E402

needs_a_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA card")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_a_card)]


@pytest.fixture
def dino(tiny_models, monkeypatch):
    """The tiny DINOv2, as the built-in one."""
    folder = str(tiny_models / "dinov2")
    monkeypatch.setitem(PRESETS, "local:fast", [EncoderSpec(folder, 56, built_in=True)])
    monkeypatch.setattr("manyshot.labelers.local.collage_reader.DINO", folder)
    return fetch_checkpoint(folder)


@pytest.fixture
def old_card(monkeypatch):
    """PyTorch lists it, and fails at the first sum, as it does with a real one."""

    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(hardware, "find_gpu", lambda: "cuda")
    monkeypatch.setattr(hardware, "_built_for", lambda: {"cuda"})
    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla K80")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (3, 7))


@pytest.fixture(scope="module")
def newer_models(tiny_models, tmp_path_factory):
    root, vision = tmp_path_factory.mktemp("newer"), TOWER | {"patch_size": 8}
    torch.manual_seed(0)
    with_registers = vision | {"image_size": 16, "num_register_tokens": 4}
    text = TOWER | {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53}
    models = {
        "dinov3": hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**with_registers)),
        "convnext": hf.DINOv3ConvNextModel(
            hf.DINOv3ConvNextConfig(hidden_sizes=[32, 32], depths=[1, 1])
        ),
        "registers": hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**with_registers)),
        "naflex": hf.Siglip2Model(hf.Siglip2Config(text_config=text, vision_config=vision)),
    }
    for name, model in models.items():
        model.save_pretrained(root / name)
        hf.ViTImageProcessorPil(size=SQUARE).save_pretrained(root / name)
    for name in ("dinov3", "convnext"):
        path = root / name / "preprocessor_config.json"
        path.write_text(path.read_text().replace('"ViTImage', '"DINOv3ViTImage'))
    hf.Siglip2ImageProcessorPil(patch_size=8, max_num_patches=16).save_pretrained(root / "naflex")
    for path in (tiny_models / "clip").glob("tokenizer*"):
        shutil.copy(path, root / "naflex")
    return root


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "size"), [("siglip", 16), ("dinov2", 56), ("dinov2", 28)])
def test_pytorch_gives_the_stages_that_onnx_runtime_does(tiny_models, name, size, device):
    checkpoint = fetch_checkpoint(str(tiny_models / name))
    expected = encode(OnnxTower(checkpoint, size, "float32"), crops())
    for precision, least in {"float32": 0.9999, "bfloat16": 0.99}.items():
        found = encode(StagedTower(checkpoint, size, device, precision), crops())
        assert min(agreement(found[stage], expected[stage]) for stage in Stage) > least


def test_pytorch_stops_at_the_depth_asked_for(dino):
    tower, run = StagedTower(dino, 56), []
    for number, block in enumerate(tower._model.encoder.layer):
        block.register_forward_hook(lambda *_, number=number: run.append(number))
    assert [*encode(tower, crops(), Stage.MIDDLE)] == [Stage.EARLY, Stage.MIDDLE]
    assert run == [0, 1, 2, 3]


def short_of_memory(tower, most):
    sizes = []

    def take(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    tower._model.embeddings.register_forward_pre_hook(take)
    return sizes


def test_a_batch_that_does_not_fit_is_halved_for_good(dino):
    expected = encode(tower := StagedTower(dino, 56), crops() * 2)
    sizes = short_of_memory(tower, 3)
    for _ in range(2):
        found = encode(tower, crops() * 2)
        for stage in Stage:
            np.testing.assert_allclose(found[stage], expected[stage], atol=1e-5)
    assert sizes == [8, 4] + [2] * 8


def test_a_card_with_no_room_for_one_image_is_named(dino):
    short_of_memory(tower := StagedTower(dino, 56), 0)
    tower._device.name, tower._device.kind, tower._device._most_values = "cpu", "cuda", 10**6
    with pytest.raises(ModelError, match=r"does not fit the free memory.*--device cpu"):
        encode(tower, crops())


@pytest.mark.parametrize(("free", "first"), [(80 * 10**9, 256), (2 * 10**9, 33), (10**6, 1)])
def test_the_first_batch_suits_the_free_memory(free, first, monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, free))
    sizes = TorchDevice("cuda").in_batches(len, [np.zeros((224, 224, 3), np.uint8)] * 300)
    assert (sizes[0], sum(sizes)) == (first, 300)


def test_a_gpu_gets_large_batches_and_the_order_holds(dino, store, monkeypatch, tmp_path):
    monkeypatch.setattr(encoder.LazyModel, "is_on_a_gpu", True)
    monkeypatch.setattr(images, "GPU_BATCH_SIZE", 32)
    (one,) = encoders_for("local:fast", store, hardware=Hardware("cpu", "float32"))
    pictures = [Image.new("RGB", (8, 8), (3 * number, 90, 0)) for number in range(80)]
    expected = encode(tower := one.model.tower, pictures)[Stage.LAST]
    items, sizes, run = [*map(Item, pictures), Item(tmp_path / "absent.png")], [], tower._run
    list(images.encode_images([one], items[:8]))
    monkeypatch.setattr(tower, "_run", lambda *given: sizes.append(len(given[0])) or run(*given))
    *found, absent = images.encode_images([one], items)
    assert (len(sizes), max(sizes), sum(sizes)) == (3, 32, 72)
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-5)
    assert isinstance(absent, UnreadableImage)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--precision int8 --device cuda", "int8 runs only on a CPU"),
        ("--precision int8 --model local:some/model", "local and local:fast, not some/model"),
        ("--precision float16 --device cpu", "float16 needs a GPU; on a CPU"),
        ("--precision float16", "float16 needs a GPU, and none was found"),
        ("--device cuda:99", "--device cuda:99 cannot be used"),
        ("--device tpu", "--device must be auto, cpu"),
    ],
)
def test_what_cannot_work_is_refused(pets, dino, cli, monkeypatch, flags, message):
    monkeypatch.setattr(hardware, "find_gpu", lambda: None)
    model = [] if "--model" in flags else ["--model", "local:fast"]
    done = cli("label", "images", "-e", "examples", *model, *flags.split())
    assert done.code == 2
    assert message in done.err


def test_an_old_card_is_passed_over_with_one_sentence_a_run(old_card, store, caplog):
    for _ in range(2):
        caplog.clear()
        assert [one.model.is_on_a_gpu for one in encoders_for("local", store)] == [False, False]
        (record,) = caplog.records
        assert "Tesla K80, of compute capability 3.7, is too old" in record.message
    with pytest.raises(InputError, match="--device cuda cannot be used: the Tesla K80"):
        choose_device(Hardware("cuda"))


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("find_spec", lambda _: None, "torch is not installed.*pip install '.\\[local\\]'"),
        ("_built_for", set, "built for CPUs only"),
    ],
)
def test_a_gpu_without_its_pytorch_says_what_to_install(
    old_card, monkeypatch, caplog, name, value, advice
):
    monkeypatch.setattr(hardware, name, value)
    assert choose_device(Hardware("cpu")) == choose_device(Hardware(precision="int8")) == "cpu"
    assert not caplog.records
    with pytest.raises(InputError, match=advice) as refusal:
        choose_device(Hardware("cuda"))
    assert choose_device(Hardware(), SaidOnce()) == "cpu"
    assert str(refusal.value).partition(": ")[2] in caplog.text


def test_a_card_that_is_not_there_is_named(old_card, monkeypatch):
    with pytest.raises(InputError, match="the last card is cuda:0"):
        choose_device(Hardware("cuda:1"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match="finds no CUDA card"):
        choose_device(Hardware("cuda"))


def test_pytorchs_build_is_read_rightly():
    assert hardware._built_for() == {
        kind for kind in ("cuda", "hip") if getattr(torch.version, kind)
    }


def test_a_built_in_encoder_on_a_cpu_imports_no_torch(dino, monkeypatch):
    code = """
import sys
from PIL import Image
from manyshot.encoders import hardware
from manyshot.encoders.encoder import EncoderSpec, LazyModel
from manyshot.encoders.hardware import Hardware
model = LazyModel(EncoderSpec(sys.argv[1], 56, built_in=True), Hardware())
model.tower.encode_images([model.tower.prepare(Image.new("RGB", (8, 8)))])
hardware.lacking_for("cuda")
print(model.is_on_a_gpu, "torch" in sys.modules)
"""
    if hardware.find_gpu() == "mps":
        pytest.skip("an Apple GPU cannot be hidden")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (
        subprocess.check_output([sys.executable, "-c", code, dino.name]).split() == [b"False"] * 2
    )


@pytest.mark.parametrize(
    "command",
    [
        "label images -e examples --model local:fast",
        "label images -e examples --model local:fast --collage 2x2",
        "eval -e examples --model local:fast",
        "fit -e examples --model local:fast -o other.manyshot",
        "label images --model pets.manyshot",
        "demo --model local:fast",
        "collage build images -o drawn --collage 2x2 --arrange similar",
        "collage collect -e examples -o r.json --collage 2x2 --model local:fast --look-alikes",
        "study shots truth.csv -o report -e examples --model local:fast --shots 1",
        "study collage truth.csv -o report -e examples --model local:fast --grids 2x2",
    ],
)
def test_every_command_passes_the_hardware_on(command, pets, dino, cli, monkeypatch):
    asked = []

    def load(checkpoint, size, is_built_in, hardware):
        asked.append(hardware)
        raise ModelError("That is far enough.")

    if "pets.manyshot" in command:
        manyshot.fit("examples", model="local:fast").save("pets.manyshot")
    monkeypatch.setattr(encoder, "load_tower", load)
    monkeypatch.setattr("manyshot.jobs.demo.SHOTS", [1])
    done = cli(*command.split(), "--device", "cpu", "--precision", "bfloat16")
    assert set(asked) == {Hardware("cpu", "bfloat16")}, done.err


@pytest.mark.parametrize("command", ["review", "collage train", "tune"])
def test_the_other_commands_have_the_flags(command, cli):
    assert (
        "--precision must be one of"
        in cli(
            *command.split(), "a.csv", *["-o", "b"] * (command != "tune"), "--precision", "int4"
        ).err
    )


def test_a_precision_that_is_asked_for_is_not_served_anothers_vectors(pets, dino):
    int8, exact, half = (
        manyshot.embed("images", model="local:fast", device="cpu", precision=precision)
        for precision in ("int8", "float32", "bfloat16")
    )
    assert all(0 < abs(rounded - exact).max() < 0.05 for rounded in (int8, half))
    np.testing.assert_array_equal(manyshot.embed("images", model="local:fast"), exact)


def test_a_prompted_model_has_no_use_for_them(pets, cli):
    flags = ["--model", "openai:gpt-6-luna", "--device", "cpu", "--dry-run"]
    assert "has no use for --device" in cli("label", "images", "-e", "examples", *flags).err


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["dinov3", "convnext", "naflex"])
@pytest.mark.parametrize("collage", [None, "2x2"])
def test_the_newer_models_label(pets, newer_models, name, collage, device):
    model = f"local:{newer_models / name}"
    manyshot.label(
        "images", "examples", output="labels.csv", model=model, collage=collage, device=device
    )
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected


@pytest.mark.parametrize(("name", "first_patch"), [("dinov3", 5), ("registers", 1)])
def test_dinov3_leaves_its_registers_out_and_dinov2_keeps_its_features(
    newer_models, name, first_patch
):
    tower = TorchTower(fetch_checkpoint(str(newer_models / name)), None)
    pixels = torch.from_numpy(np.stack([tower.prepare(image) for image in crops()]))
    states = hf.AutoModel.from_pretrained(newer_models / name)(pixels).last_hidden_state.detach()
    halves = map(torch.nn.functional.normalize, (states[:, 0], states[:, first_patch:].mean(1)))
    expected = np.hstack(list(halves)) / np.sqrt(2)
    np.testing.assert_allclose(encode(tower, crops())[Stage.LAST], expected, atol=1e-5)


def test_stored_vectors_with_dinov3s_registers_are_not_used(newer_models, store):
    (one,) = encoders_for(f"local:{newer_models / 'dinov3'}", store)
    released = Features(store, f"{one.checkpoint.revision} v2 size=None float32")
    released.save({"key": np.ones(1, np.float32)})
    assert not one.load(["key"])


def test_dinov3_never_runs_in_float16(newer_models, monkeypatch):
    checkpoint = fetch_checkpoint(str(newer_models / "dinov3"))
    with pytest.raises(InputError, match="overflow in float16"):
        TorchTower(checkpoint, None, "cpu", "float16")
    monkeypatch.setattr("manyshot.encoders.torch_tower.TorchDevice", lambda _: TorchDevice("mps"))
    assert TorchTower(checkpoint, None, "cpu", "auto").precision == "float32"
    other = fetch_checkpoint(str(newer_models / "registers"))
    assert TorchTower(other, None, "cpu", "auto").precision == "float16"


@pytest.mark.skipif(not find_spec("torchvision"), reason="torchvision is not installed")
def test_dinov3_gets_the_same_pixels_without_torchvision(newer_models, monkeypatch):
    checkpoint = fetch_checkpoint(str(newer_models / "dinov3"))
    expected = TorchTower(checkpoint, None).prepare(crops()[0])
    monkeypatch.setattr("manyshot.encoders.torch_tower.find_spec", lambda _: None)
    np.testing.assert_allclose(
        TorchTower(checkpoint, None).prepare(crops()[0]), expected, atol=0.01
    )


def test_naflex_keeps_each_images_shape_whatever_its_batch_mates(newer_models):
    folder = newer_models / "naflex"
    shapes = [crops()[0].resize(size) for size in ((90, 30), (40, 40), (30, 70))]
    inputs = hf.AutoImageProcessor.from_pretrained(folder)(shapes, return_tensors="pt")
    features = hf.AutoModel.from_pretrained(folder).get_image_features(**inputs).pooler_output
    expected = torch.nn.functional.normalize(features).detach().numpy()
    tower = TorchTower(fetch_checkpoint(str(folder)), None)
    np.testing.assert_allclose(encode(tower, shapes)[Stage.LAST], expected, atol=1e-5)
    np.testing.assert_allclose(encode(tower, shapes[:1])[Stage.LAST], expected[:1], atol=1e-5)


@needs_a_card
def test_a_card_is_used_unasked(pets, dino):
    assert isinstance(load_tower(dino, 56, True, Hardware()), StagedTower)
    for flags in ({}, {"precision": "float16"}, {"device": "cuda:0", "collage": "2x2"}):
        labels = manyshot.label("images", "examples", model="local:fast", **flags).table["label"]
        assert list(labels) == pets.expected


@needs_a_card
def test_a_card_that_really_runs_out_of_memory_goes_on(dino):
    tower, pictures = StagedTower(dino, 448, "cuda"), crops() * 16
    expected = encode(tower, pictures)[Stage.LAST]
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 10**8
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        np.testing.assert_allclose(encode(tower, pictures)[Stage.LAST], expected, atol=1e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"]
