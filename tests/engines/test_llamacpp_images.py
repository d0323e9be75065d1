import base64
import ctypes
import io
import random
import zlib

import llama_cpp
import numpy as np
import pytest
from llama_cpp import mtmd_cpp
from PIL import ExifTags, Image

from appliance.core.errors import (
    BadModelError,
    ContextLengthError,
    InvalidRequestError,
    UnsupportedError,
)
from appliance.engines import images
from appliance.engines.llamacpp.model import LlamaModel
from appliance.engines.protocol import ESCAPE, IMAGE
from appliance.settings.model import Loading, Sampling
from tests.support.daemon import error_of
from tests.support.stepping import Bench, assert_same_but_for_near_ties
from tests.support.tiny_vision import KINDS, SIDE, TILE_TOKENS, picture, saved, write_vision_model

QUESTION = f"Look at this. {IMAGE} What is it?"
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP"]
LIMIT = 10**6


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {kind: write_vision_model(tmp_path_factory.mktemp(kind), kind) for kind in KINDS}


@pytest.fixture(params=KINDS)
def files(request, models):
    return models[request.param]


@pytest.fixture
def encoded(monkeypatch):
    """A list that grows with each tile that goes through the projector."""
    calls, encode = [], mtmd_cpp.mtmd_encode_chunk
    monkeypatch.setattr(mtmd_cpp, "mtmd_encode_chunk", lambda *a: calls.append(a) or encode(*a))
    return calls


def bench_for(files, **options):
    return Bench(*files, **{"context": 1024} | options)


def showing(*seeds):
    return {"images": [picture(seed) for seed in seeds], "max_pixels": LIMIT}


def alone(files, prompt, count=8, **fields):
    bench = bench_for(files, parallel=1, cache=0)
    return bench.tokens[bench.run(prompt, count, **fields)]


def test_different_images_give_different_logits_and_never_share_state(files):
    bench = bench_for(files)
    first, other, again = (bench.run(QUESTION, **showing(seed)) for seed in (1, 2, 1))
    assert bench.tokens[first][0].alternatives != bench.tokens[other][0].alternatives
    assert_same_but_for_near_ties(bench.tokens[other], alone(files, QUESTION, **showing(2)))
    assert_same_but_for_near_ties(bench.tokens[again], bench.tokens[first])
    length = bench.accepted[first].prompt_tokens
    assert bench.cached[other] < length - TILE_TOKENS
    assert bench.cached[again] == length - 1


def logprobs_by_mtmd_alone(files, prompt, images):
    """The next token's log-probabilities, when llama.cpp's own helper reads the whole prompt."""
    model = LlamaModel(str(files[0]), Loading(context=1024, threads=1))
    params = mtmd_cpp.mtmd_context_params_default()
    params.warmup, params.n_threads = False, 1
    eye = mtmd_cpp.mtmd_init_from_file(bytes(files[1]), model.handle, params)
    pixels = [np.array(Image.open(io.BytesIO(image))) for image in images]
    bitmaps = (ctypes.c_void_p * len(images))(
        *(mtmd_cpp.mtmd_bitmap_init(SIDE, SIDE, np.ctypeslib.as_ctypes(p.ravel())) for p in pixels)
    )
    marked = prompt.encode().replace(IMAGE.encode(), mtmd_cpp.mtmd_default_marker())
    text = mtmd_cpp.mtmd_input_text(marked, len(marked), True, True)
    chunks, end = mtmd_cpp.mtmd_input_chunks_init(), llama_cpp.llama_pos()
    assert not mtmd_cpp.mtmd_tokenize(eye, chunks, text, bitmaps, len(images))
    assert not mtmd_cpp.mtmd_helper_eval_chunks(eye, model.context, chunks, 0, 0, 512, True, end)
    logits = model.logits(-1)
    return np.sort(logits - np.logaddexp.reduce(logits))[::-1]


def test_logits_match_those_of_llama_cpps_own_helper(files):
    [token] = alone(files, QUESTION * 2, 1, logprobs=5, **showing(1, 2))
    expected = logprobs_by_mtmd_alone(files, QUESTION * 2, [picture(1), picture(2)])
    assert [logprob for _, logprob in token.alternatives] == pytest.approx(expected[:5], abs=0.02)


def test_an_app_shows_images_through_the_daemon(daemon, models):
    def ask(image):
        url = f"data:image/png;base64,{base64.b64encode(image).decode()}"
        parts = [
            {"type": "text", "text": "What?"},
            {"type": "image_url", "image_url": {"url": url}},
        ]
        body = {"messages": [{"role": "user", "content": parts}], "max_tokens": 1, "logprobs": True}
        body |= {"model": "eye", "temperature": 0}
        return daemon.http.post("/v1/chat/completions", json=body)

    daemon.run("import", models["gemma3"][0].parent, "--name", "eye")
    first, other, again = (ask(picture(seed)).raise_for_status().json() for seed in (1, 2, 1))
    assert other["choices"][0]["logprobs"] != first["choices"][0]["logprobs"]
    assert again["choices"][0]["logprobs"] == first["choices"][0]["logprobs"]
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] > TILE_TOKENS
    assert "damaged" in error_of(ask(picture(1)[:90]), 400)["message"]
    daemon.configure(max_image_megapixels=1)
    assert "max_image_megapixels" in error_of(ask(picture(1, (1001, 1000))), 400)["message"]


def test_an_image_is_encoded_once_whatever_text_comes_before_it(files, encoded):
    bench = bench_for(files)
    bench.run(QUESTION, **showing(1))
    once = len(encoded)
    job = bench.run(f"Now {QUESTION}", **showing(1))
    assert len(encoded) == once > 0
    assert_same_but_for_near_ties(bench.tokens[job], alone(files, f"Now {QUESTION}", **showing(1)))


def test_a_step_reads_one_tile_while_other_replies_go_on(files, encoded):
    bench = bench_for(files, context=2048)
    reply = bench.submit("Hello", 500)
    bench.step(), bench.step()
    jobs = [bench.submit(f"{n}{IMAGE}{IMAGE}", 1, **showing(n, n + 2)) for n in range(2)]
    while not all(job in bench.finished for job in jobs):
        before = len(encoded)
        assert reply in [report.job for report in bench.step()]
        assert len(encoded) - before <= 1
    assert len(encoded) >= 4


@pytest.mark.parametrize("cache", [0, 10**7])
def test_swapping_sharing_and_cancelling_never_change_a_reply(files, cache):
    choose, bench, asked = random.Random(1), bench_for(files, cache=cache), {}
    for _ in range(12):
        seeds = choose.choices(range(2), k=choose.choice([1, 2]))
        prompt = QUESTION * len(seeds) + choose.choice(["", " Be brief."])
        order = {"count": choose.choice([2, 300]), **showing(*seeds)}
        asked[bench.submit(prompt, **order)] = prompt, order
        for _ in range(choose.randrange(6)):
            if bench.engine.busy:
                bench.step()
        if choose.random() < 0.3:
            bench.engine.cancel(asked.popitem()[0])
    bench.drain()
    for job, (prompt, order) in asked.items():
        assert_same_but_for_near_ties(bench.tokens[job], alone(files, prompt, **order))


@pytest.mark.parametrize("cache", [0, 10**7])
def test_a_reply_that_is_swapped_out_resumes_with_its_image(files, cache):
    bench, waited = bench_for(files, cache=cache), False
    jobs = {bench.submit(QUESTION, 500, **showing(seed)): seed for seed in (1, 2)}
    while bench.engine.busy:
        under_way = {job for job in jobs if bench.tokens[job]} - set(bench.finished)
        waited |= bool(under_way - {report.job for report in bench.step()})
    assert waited
    for job, seed in jobs.items():
        expected = alone(files, QUESTION, 500, **showing(seed))
        assert_same_but_for_near_ties(bench.tokens[job], expected)


def test_an_image_counts_as_its_tokens_and_an_escaped_mark_as_text(models):
    bench = bench_for(models["gemma3"])
    text = f"a<start_of_image><end_of_image>{ESCAPE}{IMAGE}<__media__>"
    expected = len(bench.engine.tokenize(text, add_special=True)) + TILE_TOKENS
    sampling = Sampling(repeat_penalty=1.2)
    job = bench.run(f"a{IMAGE}{ESCAPE}{IMAGE}<__media__>", sampling=sampling, **showing(1))
    assert bench.accepted[job].prompt_tokens == expected


@pytest.mark.parametrize("size", [(1, 1), (1, 70), (70, 1), (3, 77), (333, 90)])
def test_any_shape_of_image_is_read(files, size):
    bench = bench_for(files)
    job = bench.run(IMAGE, 1, images=[picture(1, size)], max_pixels=LIMIT)
    assert bench.finished[job] == "length"


def test_what_cannot_be_shown_is_refused_with_its_reason(models, tmp_path, capfd):
    model, projector = models["gemma3"]
    with pytest.raises(ContextLengthError, match="more than"):
        Bench(model, projector).submit(IMAGE * 20, **showing(*range(20)))
    with pytest.raises(InvalidRequestError, match="places for 1 images, but the request has 2"):
        Bench(model, projector).submit(QUESTION, **showing(1, 2))
    with pytest.raises(InvalidRequestError, match=f"batch_size={TILE_TOKENS}"):
        Bench(model, projector, batch_size=16).submit(QUESTION, **showing(1))
    with pytest.raises(UnsupportedError, match="cannot see images"):
        Bench(model).submit(QUESTION, **showing(1))
    with pytest.raises(BadModelError, match="lacks the tokens"):
        Bench(model, models["idefics3"][1]).submit(QUESTION, **showing(1))
    (damaged := tmp_path / "mmproj.gguf").write_bytes(projector.read_bytes()[:5000])
    bench = Bench(model, damaged)
    with pytest.raises(BadModelError, match="projector"):
        bench.submit(QUESTION, **showing(1))
    assert bench.finished[bench.run("Text still works")] == "length"
    assert "Look at this" not in "".join(capfd.readouterr())


def test_an_image_is_turned_upright():
    image, exif = Image.new("RGB", (2, 1)), Image.Exif()
    image.putpixel((0, 0), (255, 0, 0))
    exif[ExifTags.Base.Orientation] = 8
    upright = images.decode(saved(image, exif=exif), LIMIT)
    assert (upright.size, upright.getpixel((0, 1))) == ((1, 2), (255, 0, 0))


@pytest.mark.parametrize(
    ("mode", "colour", "options", "seen"),
    [
        ("RGBA", (0, 0, 0, 0), {}, 255),
        ("LA", (0, 128), {}, 127),
        ("P", 0, {"kind": "GIF", "transparency": 0}, 255),
        ("I;16", 0x8000, {}, 128),
        ("CMYK", (0, 0, 0, 255), {"kind": "JPEG"}, 0),
    ],
)
def test_colours_are_those_on_a_white_page(mode, colour, options, seen):
    image = images.decode(saved(Image.new(mode, (8, 8), colour), **options), LIMIT)
    assert image.getpixel((0, 0)) == (seen,) * 3


def test_too_many_pixels_are_refused_from_the_header_alone():
    file = bytearray(picture(1))
    file[16:24] = (60_000).to_bytes(4) * 2
    file[29:33] = zlib.crc32(file[12:29]).to_bytes(4)
    with pytest.raises(InvalidRequestError, match=r"is 1 megapixels.*max_image_megapixels=N"):
        images.decode(bytes(file), LIMIT)
    with pytest.raises(InvalidRequestError, match="200 times"):
        images.decode(picture(1, (1, 5000)), LIMIT)


@pytest.mark.parametrize(
    "file", [b"", b"<svg/>", picture(1, kind="TIFF"), picture(1)[:90]], ids=len
)
def test_other_files_are_refused(file):
    with pytest.raises(InvalidRequestError, match="damaged or of an unknown kind"):
        images.decode(file, LIMIT)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_file_is_read_or_refused(kind):
    whole, choose, refused = picture(1, kind=kind), random.Random(0), 0
    assert images.decode(whole, LIMIT).mode == "RGB"
    for _ in range(100):
        file = bytearray(whole)
        file[choose.randrange(min(len(file), 200))] = choose.randrange(256)
        try:
            assert images.decode(bytes(file), LIMIT).mode == "RGB"
        except InvalidRequestError:
            refused += 1
    assert refused
