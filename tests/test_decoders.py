"""Folders for onnxruntime-genai, which that library then opens."""

import json
import os

import numpy as np
import onnx
import pytest
from decoders import HEAD_SIZE, KV_HEADS, LAYERS, VOCABULARY, decoder, generate, write_folder
from support import ROOT, assert_close, cleave, cleave_json, operators, run_model, save
from test_int8 import bits_of, write_samples

PROMPT = [list(range(3, 43))]
TEXT = (ROOT / "LICENSE").read_text()[:2000]


@pytest.fixture
def chat(tmp_path):
    return write_folder(tmp_path / "chat")


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    return tmp_path / "text.txt"


def compiled(folder, *options, name="fast"):
    (report,) = cleave_json("compile", folder, "-o", folder.parent / name, *options)["models"]
    return report, folder.parent / name


def first_step(tokens):
    empty = np.zeros((1, KV_HEADS, 0, HEAD_SIZE), np.float32)
    caches = {f"past_key_values.{i}.{kind}": empty for i in range(LAYERS) for kind in ("key", "value")}
    return {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64), **caches}


def divergence(source, result, tokens, kernels=True):
    def log_softmax(folder, kernels):
        logits = run_model(folder / "model.onnx", first_step(tokens), kernels=kernels)[0].astype(np.float64)
        return logits - np.log(np.exp(logits).sum(-1, keepdims=True))

    want, got = log_softmax(source, False), log_softmax(result, kernels)
    return (np.exp(want) * (want - got)).sum(-1).mean()


def weight_bytes(folder):
    return (folder / "model.onnx.data").stat().st_size


def change_config(folder, change):
    config = json.loads((folder / "genai_config.json").read_text())
    change(config["model"]["decoder"])
    (folder / "genai_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("attention", ["", ", local_window_size=7, softcap=2.0, rotary_interleaved=1"])
def test_genai_generates_the_sources_tokens(tmp_path, attention):
    source = write_folder(tmp_path / "chat", attention=attention)
    report, result = compiled(source, "--strict")
    assert report["fused"]["CachedAttention"] == LAYERS
    ragged = [PROMPT[0], [9, 8, 7], [5] * 20]
    for prompts, search in ((PROMPT, {}), (ragged, {}), (PROMPT, {"past_present_share_buffer": False})):
        (expected, want), (actual, got) = (generate(folder, prompts, 300, **search) for folder in (source, result))
        assert actual == expected
        assert_close([got], [want], 1e-4)


def test_the_folder_brings_its_library_and_runs_without_it(chat):
    (chat / "chat_template.jinja").write_text("{{ messages }}")
    result = chat.parent / "fast"
    assert "register_custom_ops_library" not in cleave("compile", chat, "-o", result).stdout
    assert {path.name for path in result.iterdir()} == {path.name for path in chat.iterdir()} | {"libcleave_ops.so"}
    assert not (result / "libcleave_ops.so").is_symlink()
    config = json.loads((result / "genai_config.json").read_text())
    assert config["model"]["decoder"]["session_options"].pop("custom_ops_library") == "libcleave_ops.so"
    assert config == json.loads((chat / "genai_config.json").read_text())
    change_config(result, lambda part: part["session_options"].pop("custom_ops_library"))
    assert generate(result, PROMPT, 20)[0] == generate(chat, PROMPT, 20)[0]


def test_a_result_compiles_again_and_other_targets_leave_the_config_alone(chat):
    _, result = compiled(chat)
    assert compiled(result, name="again")[0]["fused"]["CachedAttention"] == LAYERS
    report, plain = compiled(chat, "--target", "onnx", name="plain")
    assert report["after"]["operators"]["GroupQueryAttention"] == LAYERS
    assert (plain / "genai_config.json").read_bytes() == (chat / "genai_config.json").read_bytes()
    assert generate(plain, PROMPT, 5)[0] == generate(chat, PROMPT, 5)[0]


def test_verification_generates_through_the_cache(chat, text):
    sets = compiled(chat, "--data", text)[0]["verification"]["input_sets"]
    steps = [each["description"] for each in sets if "step 3" in each["description"]]
    assert [step.startswith("part 1 of text.txt") for step in steps] == [True, False, False]
    assert {each["status"] for each in sets} == {"verified"}


def test_verification_sees_a_fault_that_only_a_later_step_has(tmp_path, chat):
    """A first prompt never reads its past."""
    model = decoder()
    attention = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    attention.input[4] = "past_key_values.1.value"
    wrong = save(model, tmp_path / "wrong.onnx")
    assert "step 2" in cleave("compare", chat, wrong, status=3).stdout


def test_a_cache_that_drops_old_tokens(tmp_path, text):
    source = write_folder(tmp_path / "chat", attention=", local_window_size=20, sliding_window_cache=1")
    window = {"window_size": 20, "slide_key_value_cache": False, "slide_inputs": False, "layers": list(range(LAYERS))}
    change_config(source, lambda part: part.update(sliding_window=window))
    report, result = compiled(source, "--strict", "--data", text)
    assert report["fused"]["CachedAttention"] == LAYERS
    (expected, want), (actual, got) = (generate(folder, PROMPT, 100) for folder in (source, result))
    assert actual == expected
    assert_close([got], [want], 1e-4)


@pytest.mark.parametrize(("precision", "share"), [("fp32", 1.03), ("fast", 0.58), ("int8", 0.36), ("int4", 0.25)])
def test_tied_weights_are_stored_once(chat, text, precision, share):
    report, result = compiled(chat, "--precision", precision, "--data", text)
    assert report["verification"]["status"] == "verified"
    shapes = [list(tensor.dims) for tensor in onnx.load(result / "model.onnx").graph.initializer]
    assert not [shape for shape in shapes if len(shape) > 1 and shape[0] == VOCABULARY]
    assert weight_bytes(result) < share * weight_bytes(chat) + 40_000
    feed = first_step([1, -1, VOCABULARY - 1])
    logits = run_model(result / "model.onnx", feed, kernels=True)[0]
    assert_close([logits], run_model(chat / "model.onnx", feed)[:1], 0.5)
    with pytest.raises(Exception, match="out of data bounds"):
        run_model(result / "model.onnx", first_step([VOCABULARY]), kernels=True)


def test_a_table_that_differs_from_the_head_in_one_number_is_not_shared(tmp_path):
    model = decoder(tied=False)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    words = onnx.numpy_helper.to_array(weights["head"]).copy()
    words[-1, -1] += 1
    weights["words"].CopyFrom(onnx.numpy_helper.from_array(words, "words"))
    assert "share-tied-embedding" not in cleave_json("compile", save(model, tmp_path / "model.onnx"))["rewrites"]


@pytest.mark.parametrize("tied", [True, False])
def test_int4_reports_the_divergence_of_the_predictions(tmp_path, text, tied):
    source = write_folder(tmp_path / "chat", tied=tied)
    report, result = compiled(source, "--precision", "int4", "--data", text)
    quantisation = report["quantisation"]
    assert (quantisation["bits"], quantisation["is_divergence"]) == (4, True)
    assert report["fused"]["LinearInt4"] == 4 * LAYERS + 1
    assert bits_of(report)["embed"] == (4 if tied else 8)
    assert quantisation["exactness_error"] < 2e-3
    held_out = [list(TEXT.encode()[first : first + 250]) for first in (0, 1000)]
    for kernels in (True, False):
        measured = np.mean([divergence(source, result, tokens, kernels) for tokens in held_out])
        assert measured == pytest.approx(quantisation["error"], rel=0.02)
    assert len(generate(result, PROMPT, 10)[0][0]) == 10
    assert "KL divergence" in cleave("compare", source, result, "--data", text).stdout


def test_layers_stay_at_8_bits_until_the_limit_holds(chat, text):
    loose = compiled(chat, "--precision", "int4", "--data", text)[0]["quantisation"]["error"]
    report, _ = compiled(chat, "--precision", "int4", "--data", text, "--max-error", loose / 4, name="tight")
    bits = bits_of(report)
    assert report["quantisation"]["error"] <= loose / 4
    assert report["fused"]["LinearInt4"] > 0 < report["fused"]["LinearInt8"]
    assert bits["embed"] == bits["head"]
    options = ("--precision", "int4", "--data", text, "--max-error", "1e-9")
    assert "no layer at 4 bits" in cleave("compile", chat, *options, status=3).stderr


def test_int4_without_data_is_inconclusive_and_rounds_worse(chat, text):
    report, blind = compiled(chat, "--precision", "int4", name="blind")
    assert report["verification"]["status"] == "inconclusive"
    assert "--data" in report["verification"]["reason"]
    assert report["quantisation"]["exact_layers"] > 0
    assert (bits_of(report)["qkv0"], bits_of(report)["head"]) == (4, 8)
    cleave("compile", chat, "--precision", "int4", "--strict", status=4)
    assert "needs that" in cleave("compile", chat, "--precision", "int4", "--max-error", "1", status=2).stderr
    _, informed = compiled(chat, "--precision", "int4", "--data", text, "--keep-fp32", "head|embed")
    tokens = list(TEXT.encode()[:250])
    assert divergence(chat, informed, tokens) < 0.7 * divergence(chat, blind, tokens)


def test_text_as_people_save_it_gives_the_same_model(tmp_path, chat, text):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "TEXT.TXT").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    pieces = [{"input_ids": np.array([list(TEXT.encode()[i : i + 250])])} for i in range(0, 2000, 250)]
    sources = (text, tmp_path / "notes", write_samples(tmp_path / "tokens", pieces))
    options = ("--precision", "int4", "--no-verify", "--data")
    results = [compiled(chat, *options, data, name=f"result{i}")[1] for i, data in enumerate(sources)]
    assert len({(result / "model.onnx.data").read_bytes() for result in results}) == 1


def test_text_that_cannot_be_used_is_named(tmp_path, chat, text):
    command = ("compile", chat, "--precision", "int8", "--data", text)
    without_genai = os.environ | {"CLEAVE_GENAI_LIB": str(tmp_path / "none.so")}
    assert "cleave-ml[genai]" in cleave(*command, status=1, env=without_genai).stderr
    alone = save(decoder(), tmp_path / "alone.onnx")
    assert "needs the tokeniser" in cleave("compile", alone, "--data", text, status=1).stderr
    text.write_bytes(TEXT.encode("utf-16"))
    assert "UTF-16" in cleave(*command, status=1).stderr
    text.write_text("")
    assert "holds no text" in cleave(*command, status=1).stderr
    text.write_text(TEXT)
    (chat / "tokenizer.json").write_text("{")
    assert "the tokeniser fails" in cleave(*command, status=1).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["alone.onnx", "chat", "text.txt"]


def test_last_logits_spares_the_head_the_other_tokens(chat):
    _, result = compiled(chat, "--last-logits")
    assert operators(result / "model.onnx")[-2:] == ["Gather", "Linear"]
    feed = first_step(PROMPT[0])
    assert_close(run_model(result / "model.onnx", feed)[:1], [run_model(chat / "model.onnx", feed)[0][:, -1:]])
    assert generate(result, PROMPT, 10)[0] == generate(chat, PROMPT, 10)[0]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_genai_generates_through_caches_of_float16(chat, text, precision):
    options = ("--precision", precision, "--data", text)
    report, result = compiled(chat, *options, "--fp16-cache")
    assert report["verification"]["status"] == "verified"
    assert report["fused"]["CachedAttentionFp16"] == LAYERS
    graph = onnx.load(result / "model.onnx").graph
    halves = [
        port for port in (*graph.input, *graph.output) if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    ]
    assert len(halves) == 4 * LAYERS
    expected = generate(compiled(chat, *options, name="floats")[1], PROMPT, 10)[0]
    assert generate(result, PROMPT, 10)[0] == expected
    timings = cleave_json("bench", chat, result, "--seconds", "0.01")["models"]
    assert [timing["generated_tokens_per_second"] > 0 for timing in timings] == [True, True]
    change_config(result, lambda part: part["session_options"].pop("custom_ops_library"))
    assert generate(result, PROMPT, 10)[0] == expected


def test_fp16_cache_needs_a_decoder(tmp_path):
    source = ROOT / "examples" / "decoder" / "decoder.onnx"
    result = cleave("compile", source, "-o", tmp_path / "result.onnx", "--fp16-cache", status=1)
    assert "GroupQueryAttention" in result.stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda part: part.pop("filename"), "cannot read"),
        (lambda part: part.update(filename="other.onnx"), "has no other.onnx"),
        (lambda part: part.update(filename="../chat/../model.onnx"), "does not lie in that folder"),
        (lambda part: part.update(session_options=[]), "cannot read"),
        (lambda part: part["session_options"].update(custom_ops_library="theirs.so"), "can name only one"),
        (lambda part: part["session_options"].update(provider_options=[{"cuda": {}}]), "-e cpu"),
    ],
)
def test_a_config_that_cannot_serve_writes_nothing(chat, change, words):
    change_config(chat, change)
    assert words in cleave("compile", chat, status=1).stderr
    assert [path.name for path in chat.parent.iterdir()] == ["chat"]


def test_edits_that_genai_could_not_run_are_refused(chat):
    assert "only --last-logits" in cleave("compile", chat, "--dim", "batch=1", status=2).stderr


def test_bench_gives_tokens_a_second_and_caches_share_a_line(chat):
    _, result = compiled(chat)
    for timing in cleave_json("bench", chat, result, "--seconds", "0.01", "--no-profile")["models"]:
        assert timing["prompt_tokens_per_second"] > 0
        assert timing["generated_tokens_per_second"] == pytest.approx(1000 / timing["median_ms"])
    for output in (cleave("bench", result, "--seconds", "0.01").stdout, cleave("inspect", result).stdout):
        assert output.count("past_key_values") == 2
        assert f"past_key_values.N.key ({LAYERS} of them)" in output
