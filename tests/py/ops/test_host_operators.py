"""Python functions as nodes, and the JPEG operators."""

import io
import sys
import threading
import traceback

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, evaluate, refused, run, total
from hetu.ops import jpeg


def test_several_outputs_with_shapes_that_follow_the_feed(ctx):
    x, ids = ht.Variable("x"), ht.Variable("ids")

    def backward(x, ids, sums, picked, for_sums, for_picked):
        gradient = np.repeat(for_sums[:, None], x.shape[1], 1)
        np.add.at(gradient, ids, for_picked)
        return gradient, None

    sums, picked = ht.custom_op(
        lambda x, ids: (x.sum(1), x[ids]), [x, ids], backward, shape=lambda x, ids: [x[:1], ids + x[1:]], outputs=2
    )
    executor = ht.Executor([sums, picked, *ht.gradients(picked * 2, [x])], ctx=ctx)
    for rows in (2, 3):
        data = np.arange(rows * 2.0).reshape(rows, 2)
        results = run(executor, {x: data, ids: [1, 1]})
        for result, expected in zip(results, [data.sum(1), data[[1, 1]], (data // 2 == 1) * 4], strict=True):
            assert_close(result, expected)


@pytest.mark.parametrize("wrap", [lambda g: g, lambda g: (g,), lambda g: [g], np.ndarray.tolist])
@pytest.mark.parametrize("shape", [(1,), (2,), (1, 2)])
def test_a_lone_gradient_may_come_in_a_list(wrap, shape, ctx):
    x = ht.Variable("x", value=np.ones(shape))
    y = ht.custom_op(lambda x: x, x, lambda x, y, g: wrap(3 * g))
    assert_equal(evaluate(ht.gradients(y, [x]), ctx), [np.full(shape, 3)])


@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_an_exception_keeps_its_traceback_and_changes_nothing(failing, ctx):
    broken = [True]

    def may_fail(stage, value):
        if broken and stage == failing:
            raise KeyError("my own")
        return value

    w = ht.Variable("w", value=[1.0, 2.0])
    y = ht.custom_op(lambda x: may_fail("forward", x), w, lambda x, y, g: may_fail("backward", g))
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(total(y))], ctx=ctx)
    with pytest.raises(KeyError, match="my own") as caught:
        executor.run()
    assert traceback.extract_tb(caught.tb)[-1].name == "may_fail"
    assert_same_state(executor.state_dict(), {"w": [1, 2]})
    broken.clear()
    executor.run()
    assert_same_state(executor.state_dict(), {"w": [0, 1]})


def test_calls_are_never_merged_or_dropped_and_keep_their_order(ctx):
    calls, x = [], ht.Variable("x")
    shared = x * 2

    def call(label, source):
        return ht.custom_op(lambda value: calls.append(label) or value, source)

    nodes = [call("a", shared), call("b", x), ht.zeroslike_op(call("c", x)), call("d", shared + 1)]
    evaluate(nodes, ctx, {x: [1.0]})
    assert calls == list("abcd")


def test_a_function_may_keep_and_change_what_it_is_given(ctx):
    kept, x = [], ht.Variable("x")

    def forward(value):
        kept.append(value)
        value += 1
        return value

    executor = ht.Executor([ht.custom_op(forward, x) + x], ctx=ctx)
    feeds = [np.array([1], np.float32), np.array([5], np.float32)]
    assert [run(executor, {x: feed})[0].item() for feed in feeds] == [3, 11]
    assert_equal([feeds, kept], [[[1], [5]], [[2], [6]]])


def test_bad_functions_are_refused(ctx):
    x = ht.Variable("x", value=[1.0, 2.0])
    with refused(ValueError, "(1,)", "(2,)"):
        evaluate([ht.custom_op(lambda x: x[:1], x)], ctx)
    with refused(TypeError, "the result of"):
        evaluate([ht.custom_op(lambda x: None, x)], ctx)
    with refused(ValueError, "no backward function"):
        evaluate(ht.gradients(ht.custom_op(np.sin, x), [x]), ctx)
    with refused(TypeError, "forward"):
        ht.custom_op(3, x)
    with refused(ValueError, "at least one input"):
        ht.custom_op(np.sin, [])


def test_a_function_cannot_train_its_own_executor(ctx):
    w = ht.Variable("w", value=[1.0])
    groups = {"call": [ht.custom_op(lambda x: executor.run("change"), w)], "change": [ht.fill_op(w, 0)]}
    executor = ht.Executor(groups, ctx=ctx)
    with refused(ValueError, "within one of its own runs"):
        executor.run("call")


@pytest.fixture
def grey():
    """Makes the JPEG of a flat image, which survives the compression exactly."""
    image = pytest.importorskip("PIL.Image", reason="Pillow is not installed")

    def encode(level, height=8, width=8, file_format="JPEG"):
        file = io.BytesIO()
        image.new("L", (width, height), level).save(file, file_format, quality=100)
        return file.getvalue()

    return encode


def test_bytes_and_padded_rows_can_be_fed(grey, ctx):
    image = ht.Variable("image")
    executor = ht.Executor([ht.decode_and_resize_jpeg_op(image, [2, 3])], ctx=ctx)
    assert_equal(run(executor, {image: grey(7)})[0], np.full((2, 3, 3), 7))
    rows = [np.frombuffer(data.ljust(2000, b"\0"), np.uint8) for data in (grey(10, 30, 9), grey(20))]
    assert_equal(run(executor, {image: rows})[0][:, 0, 0, 0], [10, 20])


def test_bad_images_are_refused(grey, ctx):
    image, crop = ht.Variable("image"), ht.Variable("crop")
    executor = ht.Executor([ht.decode_and_crop_and_resize_jpeg_op(image, crop, 4)], ctx=ctx)
    for data, words in [
        (grey(1, 99, 99)[:-40], "truncated"),
        (grey(1, 99, 99)[:-40] + bytes(5000), "truncated"),
        (grey(1, 99, 99, "PNG")[:-40], "cannot be decoded"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "no JPEG"),
        (b"", "no JPEG"),
    ]:
        with refused(ValueError, words):
            run(executor, {image: data, crop: [0, 0, 2, 2]})
    with refused(ValueError, "[6, 0, 3, 2]", "8 high"):
        run(executor, {image: grey(1), crop: [6, 0, 3, 2]})
    with refused(ValueError, "image 0", "infinity"):
        run(executor, {image: grey(1), crop: [0, 0, np.inf, 2]})
    assert run(executor, {image: grey(1), crop: [5, 0, 3, 2]})[0].shape == (4, 4, 3)


def test_a_loader_of_jpegs_keeps_its_labels_and_decodes_ahead(grey, ctx, monkeypatch):
    levels, decoded, decode = list(range(0, 100, 10)), threading.Semaphore(0), jpeg._decode
    monkeypatch.setattr(jpeg, "_decode", lambda *arguments: (decode(*arguments), decoded.release())[0])

    def loader(data):
        return ht.dataloader_op([ht.Dataloader(data, 4, shuffle=True, drop_last=False)])

    images = ht.decode_and_resize_jpeg_op(loader([grey(level, 5 + level) for level in levels]), (3, 3))
    executor = ht.Executor([images, loader(levels)], ctx=ctx)
    seen = []
    for step in range(6):
        pixels, labels = run(executor)
        assert_equal(pixels[:, 1, 1, 1], labels)
        seen += labels.tolist()
        if step == 0:
            assert all(decoded.acquire(timeout=60) for _ in range(8))
    assert sorted(seen) == sorted(levels * 2)


def test_a_corrupt_jpeg_fails_its_own_batch_and_names_its_row(grey, ctx):
    images = ht.decode_and_resize_jpeg_op(
        ht.dataloader_op([[[grey(1), grey(2), grey(3), b"oops", grey(5), grey(6)], 2]]), 2
    )
    executor = ht.Executor([images], ctx=ctx)
    assert_equal(run(executor)[0][:, 0, 0, 0], [1, 2])
    with refused(ValueError, "row 3", "skip_batch"):
        run(executor)
    assert executor.skip_batch() == [2, 3]
    assert_equal(run(executor)[0][:, 0, 0, 0], [5, 6])


def encoded(image, file_format, **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def test_whatever_pillow_reads_is_decoded(ctx):
    pillow = pytest.importorskip("PIL.Image", reason="Pillow is not installed")
    palette = pillow.new("P", (2, 2), 1)
    palette.putpalette([0, 0, 0, 9, 8, 7])
    cases = [
        (encoded(pillow.new("CMYK", (2, 2), (255, 0, 255, 0)), "JPEG", quality=100), [0, 255, 0]),
        (encoded(pillow.new("RGBA", (2, 2), (1, 2, 3, 4)), "PNG"), [1, 2, 3]),
        (encoded(pillow.new("LA", (2, 2), (5, 6)), "PNG"), [5, 5, 5]),
        (encoded(palette, "PNG", transparency=bytes([0, 128])), [9, 8, 7]),
        (encoded(palette, "GIF"), [9, 8, 7]),
        (encoded(pillow.new("I;16", (2, 2), 100 * 257), "PNG"), [100, 100, 100]),
        (encoded(pillow.new("1", (2, 2), 1), "TIFF"), [255, 255, 255]),
        (encoded(pillow.new("RGB", (2, 2), (0, 0, 4)), "BMP"), [0, 0, 4]),  # It ends in zeros.
    ]
    files, colours = map(list, zip(*cases, strict=True))
    fed = ht.Variable("fed")
    padded = [np.frombuffer(data.ljust(2000, b"\0"), np.uint8) for data in files]
    nodes = [ht.decode_and_resize_jpeg_op(each, 1) for each in (fed, ht.dataloader_op([ht.Dataloader(files, 99)]))]
    for images in evaluate(nodes, ctx, {fed: padded}):
        assert images[:, 0, 0].tolist() == colours


@pytest.mark.parametrize("upright", [False, True])
def test_exif_orientation_is_applied_on_request_before_the_crop(upright, ctx):
    pillow = pytest.importorskip("PIL.Image", reason="Pillow is not installed")
    pixels, exif, fed = np.arange(36, dtype=np.uint8).reshape(3, 4, 3), pillow.Exif(), ht.Variable("fed")
    exif[0x0112] = 6
    node = ht.decode_and_crop_and_resize_jpeg_op(fed, [1, 0, 2, 3], [2, 3], apply_exif_orientation=upright)
    (image,) = evaluate([node], ctx, {fed: encoded(pillow.fromarray(pixels), "PNG", exif=exif)})
    assert_equal(image, np.rot90(pixels, -upright)[1:3, :3])


@pytest.mark.parametrize("antialias", [False, True])
def test_resizing_is_pytorchs(antialias, ctx):
    pillow = pytest.importorskip("PIL.Image", reason="Pillow is not installed")
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    pixels, fed = np.random.default_rng(0).integers(256, size=(31, 40, 3), dtype=np.uint8), ht.Variable("fed")
    node = ht.decode_and_resize_jpeg_op(fed, [5, 9], antialias=antialias)
    (image,) = evaluate([node], ctx, {fed: encoded(pillow.fromarray(pixels), "PNG")})
    planes = torch.tensor(pixels).permute(2, 0, 1)[None].double()
    expected = torch.nn.functional.interpolate(planes, (5, 9), mode="bilinear", antialias=antialias)
    np.testing.assert_allclose(image, expected[0].permute(1, 2, 0), atol=1.01 if antialias else 0.51)


def test_without_pillow_the_error_says_what_to_install(ctx, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    image = ht.Variable("image")
    with refused(ImportError, "[jpeg]", "pip install pillow"):
        evaluate([ht.decode_and_resize_jpeg_op(image, 2)], ctx, {image: b"abc"})
