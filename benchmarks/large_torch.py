"""The large models in PyTorch, from transformers and timm where those have them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from large_models import DLRM, GPT2, Bert, BottleneckResNet, Llama, ViT
from large_steps import Training


@dataclass
class Twin:
    """Its parameters have the names of Hetu's model."""

    module: nn.Module
    logits: Callable[..., torch.Tensor]


def gpt2(size: Any, dropout: float) -> Twin:
    import transformers

    config = transformers.GPT2Config(
        vocab_size=size.vocabulary,
        n_positions=size.context,
        n_layer=size.layers,
        n_head=size.heads,
        n_embd=size.width,
        activation_function="gelu_pytorch_tanh",
        use_cache=False,
        bos_token_id=0,
        eos_token_id=0,
        **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], dropout),
    )
    model = transformers.GPT2Model(config)
    return Twin(model, lambda tokens: model(tokens).last_hidden_state @ model.wte.weight.T)


def llama(size: Any) -> Twin:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=size.vocabulary,
        max_position_embeddings=size.context,
        num_hidden_layers=size.layers,
        num_attention_heads=size.heads,
        num_key_value_heads=size.key_heads,
        hidden_size=size.width,
        intermediate_size=size.hidden,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    return Twin(model, lambda tokens: model(tokens).logits)


def resnet(depths: list[int], widths: list[int], classes: int) -> Twin:
    from timm.models.resnet import Bottleneck, ResNet

    model = ResNet(Bottleneck, depths, classes, channels=widths).to(memory_format=torch.channels_last)
    # With timm's zeros the losses would hardly depend on the blocks, and with ones they amplify any rounding.
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):
            nn.init.constant_(parameter, 0.1)
    return Twin(model, model)


def vit(side: int, layers: int, heads: int, width: int, classes: int) -> Twin:
    from timm.models.vision_transformer import VisionTransformer

    model = VisionTransformer(img_size=side, num_classes=classes, embed_dim=width, depth=layers, num_heads=heads)
    return Twin(model, model)


def bert(size: Any, dropout: float, classes: int) -> Twin:
    import transformers

    config = transformers.BertConfig(
        vocab_size=size.vocabulary,
        max_position_embeddings=size.context,
        num_hidden_layers=size.layers,
        num_attention_heads=size.heads,
        hidden_size=size.width,
        intermediate_size=4 * size.width,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        pad_token_id=None,
    )
    model = transformers.BertModel(config)
    model.classifier = nn.Linear(size.width, classes)

    def logits(tokens: torch.Tensor, segments: torch.Tensor, lengths: torch.Tensor) -> Any:
        shown = torch.arange(size.context, device=tokens.device) < lengths[:, None]
        return model.classifier(nn.functional.dropout(model(tokens, shown, segments).pooler_output, dropout))

    return Twin(model, logits)


def perceptron(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())))


def dlrm(tables: int, rows: int, width: int, hidden: int) -> Twin:
    bottom, head = perceptron(13, hidden // 2, hidden // 4, width), nn.Linear(hidden // 4, 2)
    top = perceptron(width + tables * (tables + 1) // 2, hidden, hidden, hidden // 2, hidden // 4)
    bags = nn.ModuleList(nn.EmbeddingBag(rows, width, mode="sum", sparse=True) for _ in range(tables))
    for table in bags.parameters():
        nn.init.normal_(table, std=0.02)

    def logits(dense: torch.Tensor, ids: torch.Tensor) -> Any:
        x = bottom(dense)
        vectors = torch.stack([x, *(bag(each) for bag, each in zip(bags, ids, strict=True))], 1)
        first, second = torch.tril_indices(tables + 1, tables + 1, -1, device=x.device)
        return head(top(torch.cat([x, (vectors @ vectors.mT)[:, first, second]], 1)))

    return Twin(nn.ModuleDict({"bottom": bottom, "tables": bags, "top": top, "head": head}), logits)


def twin_of(training: Training) -> Twin:
    makers: dict[type, Callable[..., Twin]] = {
        GPT2: gpt2,
        Llama: llama,
        BottleneckResNet: resnet,
        ViT: vit,
        Bert: bert,
        DLRM: dlrm,
    }
    return makers[type(training.model)](*training.size)


def optimizer_of(training: Training, module: nn.Module) -> torch.optim.Optimizer:
    if training.optimizer == "AdamW":
        return torch.optim.AdamW(module.parameters(), training.rate, fused=True)
    if training.optimizer == "SGD":  # The fused one takes no sparse gradients.
        return torch.optim.SGD(module.parameters(), training.rate)
    return torch.optim.SGD(module.parameters(), training.rate, 0.9, fused=True)
