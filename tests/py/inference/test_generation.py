"""hetu.generation against transformers, on small models with random weights."""

import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, refused

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

VOCABULARY, CONTEXT = 97, 200
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": CONTEXT,
    "initializer_range": 0.3,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2}
ALTERNATING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
COUNTS_POSITIONS = GROUPED | {"no_rope_layers": [0, 0], "head_dim": 8, "intermediate_size_mlp": 8, "moe_layers": []}
ARCHITECTURES = {
    "llama": GROUPED,
    "gpt2": {},
    "mistral": GROUPED | {"sliding_window": 9},
    "qwen2": GROUPED | ALTERNATING | {"use_sliding_window": True},
    "qwen3": GROUPED | {"head_dim": 16},
    "gemma3_text": GROUPED | ALTERNATING | {"head_dim": 8},
    "phi3": GROUPED,
    "gpt_neox": {"intermediate_size": 48},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3},
}


def module_of(architecture, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **SIZES | options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def greedy(module, prompt, count, **options):
    ids = torch.tensor([prompt])
    options |= {"attention_mask": torch.ones_like(ids), "do_sample": False, "eos_token_id": None}
    return module.generate(ids, max_new_tokens=count, **options)[0, len(prompt) :].tolist()


def continuations(decoder, prompts, *arguments, **options):
    found = [[] for _ in prompts]
    for number, token in decoder.generate_many(prompts, *arguments, **options):
        found[number].append(token)
    return found


@pytest.fixture(scope="module")
def llama():
    module = module_of("llama", **GROUPED)
    return module, ht.generation.load(module)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_tokens_equal_those_of_transformers(ctx, architecture, rng):
    module = module_of(architecture, **ARCHITECTURES[architecture])
    decoder = ht.generation.load(module, ctx=ctx)
    prompts = [rng.integers(3, VOCABULARY, length).tolist() for length in (1, 30, 150, 7)]
    expected = [greedy(module, prompt, 20) for prompt in prompts]
    assert continuations(decoder, prompts, 20, temperature=0, stop=[]) == expected
    assert list(decoder.generate(prompts[1], 20, temperature=0, stop=[])) == expected[1]
    with torch.no_grad():
        assert_close(decoder.logits(prompts[2]), module(torch.tensor([prompts[2]])).logits[0].numpy(), 1e-4)


@pytest.mark.parametrize(("weights", "tolerance"), [("bf16", 0.02), ("int8", 0.03), ("int4", 0.3)])
def test_narrow_weights_generate_from_a_file_without_pytorch(ctx, weights, tolerance, tmp_path):
    module = module_of("llama", **GROUPED, initializer_range=0.05, hidden_size=64)
    module.save_pretrained(tmp_path)
    decoder, ids = ht.generation.load(tmp_path, weights, ctx=ctx), list(range(3, 40))
    with torch.no_grad():
        assert_close(decoder.logits(ids), module(torch.tensor([ids])).logits[0].numpy(), tolerance)
    decoder.export(tmp_path / "model.hetu")
    program = (
        "import sys, hetu; print(list(hetu.generation.load(sys.argv[1]).generate([5, 6], 9, seed=1)));"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model.hetu"], text=True, timeout=100)
    assert printed.strip() == str(list(decoder.generate([5, 6], 9, seed=1)))
    content = bytearray((tmp_path / "model.hetu").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "damaged.hetu").write_bytes(content)
    with refused(OSError, "damaged"):
        ht.generation.load(tmp_path / "damaged.hetu")


def test_sequences_end_at_a_stop_token_or_with_the_context(llama):
    module, decoder = llama
    tokens = greedy(module, [5, 6], 12)
    assert list(decoder.generate([5, 6], 12, 0, stop=tokens[7])) == tokens[: tokens.index(tokens[7]) + 1]
    assert len(list(decoder.generate([5] * (CONTEXT - 3), 10**12, 0, stop=[]))) == 3
    assert list(decoder.generate([5], 0)) == [] and decoder.stop_tokens == [2]


def test_many_prompts_that_end_at_different_times(llama, rng):
    _, decoder = llama
    prompts, stop = [rng.integers(VOCABULARY, size=rng.integers(1, 9)).tolist() for _ in range(60)], list(range(20))
    alone = [list(decoder.generate(prompt, 8, 0, stop=stop)) for prompt in prompts]
    assert continuations(decoder, prompts, 8, 0, stop=stop) == alone and len(set(map(len, alone))) > 3


def test_generations_may_interleave_and_run_on_threads(llama):
    _, decoder = llama
    alone = [list(decoder.generate([first], 15, 0, stop=[])) for first in range(4)]
    together = zip(*(decoder.generate([first], 15, 0, stop=[]) for first in range(4)), strict=True)
    assert list(map(list, zip(*together, strict=True))) == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda first: list(decoder.generate([first], 15, 0, stop=[])), range(4))) == alone


@pytest.mark.parametrize(
    "options", [{}, {"top_k": 5}, {"top_p": 0.6}, {"min_p": 0.2}, {"top_k": 20, "top_p": 0.8}], ids=str
)
def test_draws_follow_the_distribution_of_transformers(llama, options):
    _, decoder = llama
    warpers = {"top_k": "TopKLogitsWarper", "top_p": "TopPLogitsWarper", "min_p": "MinPLogitsWarper"}
    scores = torch.tensor(decoder.logits([5, 6])[-1:]) / 1.5
    for name, value in options.items():
        scores = getattr(transformers, warpers[name])(value)(None, scores)
    expected, draws = scores.softmax(1)[0].numpy(), 1500
    counts = Counter(token for _, token in decoder.generate_many([[5, 6]] * draws, 1, 1.5, seed=0, **options))
    shares = np.array([counts[token] / draws for token in range(VOCABULARY)])
    assert np.all(np.abs(shares - expected) <= 5 * np.sqrt(expected / draws))


def test_repetition_penalty_and_seeds(llama):
    module, decoder = llama
    expected = greedy(module, [5, 6], 30, repetition_penalty=1.8)
    assert list(decoder.generate([5, 6], 30, 0, repetition_penalty=1.8, stop=[])) == expected
    seeded, again, other, unseeded, next_one = (
        list(decoder.generate([5], 20, 3, seed=seed, stop=[])) for seed in (1, 1, 2, None, None)
    )
    assert seeded == again != other and unseeded != next_one


def test_bad_requests_raise_before_any_token(llama):
    _, decoder = llama
    for arguments, options, error, words in [
        (([5] * 201, 1), {}, ValueError, "has 201 tokens, but the model's context is 200"),
        (([5] * 200, 1), {}, ValueError, "fills the model's context"),
        (([], 1), {}, ValueError, "is empty"),
        (([97], 1), {}, IndexError, "0 to 96"),
        (("text", 1), {}, TypeError, "tokenizer(text).input_ids"),
        ((5, 1), {}, TypeError, "a list of token ids"),
        (([5], 1), {"stop": [[1, 2]]}, TypeError, "each stop token"),
        (([5], 1), {"stop": 97}, IndexError, "stop has the token 97"),
        (([5], -1), {}, ValueError, "max_new_tokens"),
        (([5], 1, -1), {}, ValueError, "temperature"),
        (([5], 1), {"top_p": 0}, ValueError, "top_p"),
    ]:
        with refused(error, words):
            decoder.generate(*arguments, **options)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("gemma2", GROUPED | {"head_dim": 8}),
        ("bloom", {}),
        ("mamba", {}),
        ("bert", {"intermediate_size": 48}),
        ("llama4_text", COUNTS_POSITIONS),
    ],
)
def test_unsupported_architecture_is_named(architecture, options):
    module = module_of(architecture, **options)
    with refused(ht.pytorch.UnsupportedError, f"cannot generate with {type(module).__name__}"):
        ht.generation.load(module)


def test_context_ends_where_the_rotary_embedding_would_change(rng):
    pytest.importorskip("transformers", "5.27")  # With 5.17 and PyTorch 2.11, LongRoPE cannot be traced.
    original = {"original_max_position_embeddings": 37}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [1.0, 1.5, 3.0, 4.0]}
    module = module_of("phi3", **GROUPED, **original, rope_parameters=rope | original)
    decoder, prompt = ht.generation.load(module), rng.integers(3, VOCABULARY, 30).tolist()
    assert decoder.context == 37
    assert list(decoder.generate(prompt, 20, 0, stop=[])) == greedy(module, prompt, 7)


def test_another_model_file_is_no_decoder(tmp_path):
    x = ht.Variable("x")
    ht.Executor([x + 1]).export(tmp_path / "plain.hetu", [x], [x + 1])
    with refused(ValueError, "no decoder"):
        ht.generation.load(tmp_path / "plain.hetu")
