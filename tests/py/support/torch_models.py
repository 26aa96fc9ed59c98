"""Small random models of well-known architectures, and their comparison with PyTorch by both of Hetu's routes."""

import numpy as np
import torch
import transformers

import hetu as ht

SIZE = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=64)
TOKENS = dict(vocab_size=100, pad_token_id=0, bos_token_id=1, eos_token_id=2)
TEXT = SIZE | TOKENS
DECODER = TEXT | dict(num_key_value_heads=2)
GPT = TOKENS | dict(n_embd=32, n_layer=2, n_head=4)
SEQ2SEQ = TOKENS | dict(d_model=32, decoder_start_token_id=1)
for side in ("encoder", "decoder"):
    SEQ2SEQ |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 64}
PATCHES = SIZE | dict(image_size=32, patch_size=8)
STAGES = dict(hidden_sizes=[16, 32], depths=[1, 1])


def tokens(batch, length):
    return torch.randint(3, 100, (batch, length))


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, -2:] = 0
    return {"input_ids": tokens(batch, length), "attention_mask": mask}


def pair(batch, length):
    return text(batch, length) | {"decoder_input_ids": tokens(batch, length - 2)}


def images(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def speech(batch, length):
    return {"input_features": torch.randn(batch, 8, 40), "decoder_input_ids": tokens(batch, length)}


def waves(batch, length):
    return {"input_values": torch.randn(batch, 50 * length)}


def family(head, inputs, **settings):
    return {kind: (head, inputs, each) for kind, each in settings.items()}


ARCHITECTURES = {
    **family(
        "MaskedLM",
        text,
        **dict.fromkeys(["bert", "roberta", "mpnet", "roformer"], TEXT),
        **dict.fromkeys(["albert", "electra"], TEXT | dict(embedding_size=16)),
        **{"deberta-v2": TEXT | dict(relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=8)},
        convbert=TEXT | dict(embedding_size=32),
        mobilebert=TEXT | dict(embedding_size=16, intra_bottleneck_size=16),
        modernbert=TEXT | dict(cls_token_id=1, sep_token_id=2, local_attention=4),
    ),
    **family(
        "CausalLM",
        text,
        **dict.fromkeys(["llama", "phi3", "olmo2", "cohere", "starcoder2"], DECODER),
        **dict.fromkeys(["qwen3", "gemma2"], DECODER | dict(head_dim=8)),
        **dict.fromkeys(["falcon", "gpt_neox"], TEXT),
        gemma3_text=DECODER | dict(head_dim=8, sliding_window=4),
        mistral=DECODER | dict(sliding_window=4),
        mixtral=DECODER | dict(num_local_experts=4, experts_implementation="batched_mm"),
        gpt2=GPT,
        gptj=GPT | dict(rotary_dim=4),
        opt=TEXT | dict(ffn_dim=64, word_embed_proj_dim=32),
        bloom=TOKENS | dict(hidden_size=32, n_layer=2, n_head=4),
    ),
    **family(
        "Seq2SeqLM",
        pair,
        bart=SEQ2SEQ,
        marian=SEQ2SEQ,
        t5=dict(vocab_size=100, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4),
    ),
    **family("SpeechSeq2Seq", speech, whisper=SEQ2SEQ | dict(num_mel_bins=8, max_source_positions=20)),
    **family(
        "CTC",
        waves,
        wav2vec2=TEXT
        | dict(conv_dim=(16, 16), conv_stride=(5, 2), conv_kernel=(10, 3), layerdrop=0.0, apply_spec_augment=False)
        | dict(num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2),
    ),
    **family(
        "ImageClassification",
        images,
        **dict.fromkeys(["vit", "dinov2"], PATCHES),
        beit=PATCHES | dict(use_relative_position_bias=True),
        swin=dict(image_size=32, patch_size=2, embed_dim=16, depths=[2, 2], num_heads=[2, 4], window_size=4),
        convnext=STAGES | dict(num_stages=2, layer_scale_init_value=0.5),
        resnet=STAGES | dict(embedding_size=16),
        regnet=STAGES | dict(embedding_size=16, groups_width=8),
        poolformer=STAGES | dict(num_encoder_blocks=2),
        segformer=STAGES | dict(num_encoder_blocks=2, sr_ratios=[2, 1], num_attention_heads=[1, 2]),
        mobilenet_v2=dict(depth_multiplier=0.25, image_size=32),
    ),
}


def make(kind, **changes):
    """The module in inference mode, and a function from a batch size and a length to its inputs."""
    head, inputs, settings = ARCHITECTURES[kind]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings | changes)
    module = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
    with torch.no_grad():
        for part in module.modules():  # Otherwise the signal dies out.
            if isinstance(part, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(part.weight)
        for weight in module.parameters():
            weight += 0.01 * torch.randn_like(weight)
    return module, inputs


def gradients_of(y, module, seed):
    weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    found = torch.autograd.grad(y, list(weights.values()), seed, allow_unused=True)
    return {name: gradient for name, gradient in zip(weights, found, strict=True) if gradient is not None}


def assert_agree(ours, theirs):
    """Dicts of tensors. One whose true value is zero is measured by the largest of all."""
    assert ours.keys() == theirs.keys()
    floor = 1e-3 * max(float(tensor.detach().abs().max()) for tensor in theirs.values())
    for name, tensor in theirs.items():
        actual, expected = (np.asarray(torch.as_tensor(each).detach()) for each in (ours[name], tensor))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * (abs(expected).max() + floor), err_msg=name)


def check_import(kind, ctx):
    module, inputs = make(kind)
    model = ht.from_torch(module, kwargs=inputs(2, 8))
    nodes, seed = {name: ht.Variable(name) for name in inputs(2, 8)}, ht.Variable("seed")
    logits, weights = model(**nodes).logits, dict(model.named_parameters())
    for batch in inputs(3, 11), inputs(1, 3):
        expected = module(**batch).logits
        upstream = torch.randn_like(expected)
        gradients = gradients_of(expected, module, upstream)
        executor = ht.Executor([logits, *ht.gradients(logits, [weights[name] for name in gradients], seed)], ctx=ctx)
        feeds = {nodes[name]: batch[name] for name in nodes} | {seed: upstream}
        actual, *ours = executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)
        assert_agree({"logits": actual}, {"logits": expected})
        assert_agree(dict(zip(gradients, ours, strict=True)), gradients)


def check_compilation(kind):
    module, inputs = make(kind)
    torch.compiler.reset()
    compiled = torch.compile(module, backend="hetu")
    for batch in inputs(2, 8), inputs(3, 11):
        actual, expected = compiled(**batch).logits, module(**batch).logits
        assert "CompiledFunction" in actual.grad_fn.name()
        upstream = torch.randn_like(expected)
        assert_agree({"logits": actual}, {"logits": expected})
        assert_agree(gradients_of(actual, module, upstream), gradients_of(expected, module, upstream))
