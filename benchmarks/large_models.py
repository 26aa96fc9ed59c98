"""Models of a size that fills a GPU, with the parameter names of transformers and timm."""

import sys
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import hetu as ht
from hetu import nn

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from gpt import GPT, Size, normal
from resnet import ResNet18

__all__ = ["DLRM", "GPT2", "Bert", "BottleneckResNet", "Llama", "LlamaSize", "Size", "ViT"]


def to_heads(x: ht.Op, heads: int) -> ht.Op:
    return ht.transpose_op(ht.unflatten_op(x, -1, (heads, -1)), (0, 2, 1, 3))


def from_heads(x: ht.Op) -> ht.Op:
    return ht.flatten_op(ht.transpose_op(x, (0, 2, 1, 3)), 2)


class GPT2(GPT):
    """With dropout of the embeddings, of attention's weights, and of what each block adds."""

    def __init__(self, size: Size, dropout: float) -> None:
        super().__init__(size)
        self.drop = nn.Dropout(dropout)

    def forward(self, tokens: ht.Op) -> ht.Op:  # type: ignore[override]
        attend = partial(ht.attention_op, causal=True, keep_prob=1 - self.drop.p)
        x = self.drop(self.wte(tokens) + self.wpe.weight)
        for block in self.h:
            x = x + self.drop(block.attn(block.ln_1(x), attend))
            x = x + self.drop(block.mlp(block.ln_2(x)))
        return self.ln_f(x) @ ht.transpose_op(self.wte.weight)


@dataclass
class LlamaSize(Size):
    key_heads: int
    hidden: int


class GroupedAttention(nn.Module):
    def __init__(self, size: LlamaSize) -> None:
        self.size, narrow = size, size.width // size.heads * size.key_heads
        self.q_proj, self.o_proj = (nn.Linear(size.width, size.width, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (nn.Linear(size.width, narrow, bias=False) for _ in range(2))

    def forward(self, x: ht.Op) -> ht.Op:
        q = ht.rotary_op(to_heads(self.q_proj(x), self.size.heads))
        k = ht.rotary_op(to_heads(self.k_proj(x), self.size.key_heads))
        v = to_heads(self.v_proj(x), self.size.key_heads)
        return self.o_proj(from_heads(ht.attention_op(q, k, v, causal=True)))


class SwiGLU(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        self.gate_proj, self.up_proj = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(hidden, width, bias=False)

    def forward(self, x: ht.Op) -> ht.Op:
        return self.down_proj(ht.silu_op(self.gate_proj(x)) * self.up_proj(x))


class LlamaBlock(nn.Module):
    def __init__(self, size: LlamaSize) -> None:
        self.input_layernorm, self.post_attention_layernorm = (nn.RMSNorm(size.width, 1e-6) for _ in range(2))
        self.self_attn, self.mlp = GroupedAttention(size), SwiGLU(size.width, size.hidden)

    def forward(self, x: ht.Op) -> ht.Op:
        x = x + self.self_attn(self.input_layernorm(x))
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, size: LlamaSize) -> None:
        layers = nn.Sequential(*(LlamaBlock(size) for _ in range(size.layers)))
        embedding, norm = nn.Embedding(size.vocabulary, size.width), nn.RMSNorm(size.width, 1e-6)
        self.model = nn.Sequential({"embed_tokens": embedding, "layers": layers, "norm": norm})
        self.lm_head = nn.Linear(size.width, size.vocabulary, bias=False)

    def forward(self, tokens: ht.Op) -> ht.Op:
        return self.lm_head(self.model(tokens))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        outputs = 4 * width
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, stride, padding=1, bias=False), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = nn.Conv2d(width, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*projection) if stride > 1 or inputs != outputs else nn.Sequential()

    def forward(self, x: ht.Op) -> ht.Op:
        y = ht.relu_op(self.bn2(self.conv2(ht.relu_op(self.bn1(self.conv1(x))))))
        return ht.relu_op(self.bn3(self.conv3(y)) + self.downsample(x))


class BottleneckResNet(ResNet18):
    """ResNet-18's stem and head around other stages."""

    def __init__(self, depths: list[int], widths: list[int], classes: int) -> None:
        super().__init__()
        stages, inputs = [], 64
        for depth, width, stride in zip(depths, widths, [1, 2, 2, 2], strict=True):
            later = [Bottleneck(4 * width, width, 1) for _ in range(depth - 1)]
            stages.append(nn.Sequential(Bottleneck(inputs, width, stride), *later))
            inputs = 4 * width
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(inputs, classes)


class ViTAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads, self.qkv, self.proj = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: ht.Op) -> ht.Op:
        qkv = ht.transpose_op(ht.unflatten_op(self.qkv(x), -1, (3, self.heads, -1)), (2, 0, 3, 1, 4))
        return self.proj(from_heads(ht.attention_op(qkv[0], qkv[1], qkv[2])))


class ViTBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.attn = ViTAttention(width, heads)
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential({"fc1": widen, "act": nn.GELU(), "fc2": narrow})

    def forward(self, x: ht.Op) -> ht.Op:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class ViT(nn.Module):
    """Over patches of 16 x 16 pixels, and a token that gathers the class."""

    def __init__(self, side: int, layers: int, heads: int, width: int, classes: int) -> None:
        self.patch_embed = nn.Sequential({"proj": nn.Conv2d(3, width, 16, 16)})
        self.cls_token = nn.Parameter(ht.init.zeros((1, 1, width)))
        self.pos_embed = nn.Parameter(ht.init.random_normal((1, (side // 16) ** 2 + 1, width), stddev=0.02))
        self.blocks = nn.Sequential(*(ViTBlock(width, heads) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width, 1e-6), nn.Linear(width, classes)

    def forward(self, images: ht.Op) -> ht.Op:
        patches = ht.transpose_op(ht.flatten_op(self.patch_embed(images), 2), (0, 2, 1))
        x = ht.concatenate_op([ht.broadcastto_op(self.cls_token, patches[:, :1]), patches], 1)
        return self.head(self.norm(self.blocks(x + self.pos_embed))[:, 0])


class BertOutput(nn.Module):
    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        self.dense, self.dropout = nn.Linear(inputs, width), nn.Dropout(dropout)
        self.LayerNorm = nn.LayerNorm(width, 1e-12)

    def forward(self, x: ht.Op, residual: ht.Op) -> ht.Op:
        return self.LayerNorm(self.dropout(self.dense(x)) + residual)


class BertSelfAttention(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        self.heads, self.keep_prob = size.heads, 1 - dropout
        self.query, self.key, self.value = (nn.Linear(size.width, size.width) for _ in range(3))

    def forward(self, x: ht.Op, shown: ht.Op) -> ht.Op:
        q, k, v = (to_heads(part(x), self.heads) for part in (self.query, self.key, self.value))
        return from_heads(ht.attention_op(q, k, v, shown, keep_prob=self.keep_prob))


class BertAttention(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        self.self, self.output = BertSelfAttention(size, dropout), BertOutput(size.width, size.width, dropout)

    def forward(self, x: ht.Op, shown: ht.Op) -> ht.Op:
        return self.output(self.self(x, shown), x)


class BertLayer(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        self.attention = BertAttention(size, dropout)
        self.intermediate = nn.Sequential({"dense": nn.Linear(size.width, 4 * size.width), "act": nn.GELU()})
        self.output = BertOutput(4 * size.width, size.width, dropout)

    def forward(self, x: ht.Op, shown: ht.Op) -> ht.Op:
        x = self.attention(x, shown)
        return self.output(self.intermediate(x), x)


class BertEmbeddings(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        self.word_embeddings = nn.Embedding(size.vocabulary, size.width)
        self.position_embeddings = nn.Embedding(size.context, size.width)
        self.token_type_embeddings = nn.Embedding(2, size.width)
        self.word_embeddings.weight = normal(size.vocabulary, size.width)
        self.LayerNorm, self.dropout = nn.LayerNorm(size.width, 1e-12), nn.Dropout(dropout)

    def forward(self, tokens: ht.Op, segments: ht.Op) -> ht.Op:
        x = self.word_embeddings(tokens) + self.token_type_embeddings(segments) + self.position_embeddings.weight
        return self.dropout(self.LayerNorm(x))


class BertEncoder(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        self.layer = nn.ModuleList(BertLayer(size, dropout) for _ in range(size.layers))

    def forward(self, x: ht.Op, shown: ht.Op) -> ht.Op:
        for layer in self.layer:
            x = layer(x, shown)
        return x


class Bert(nn.Module):
    """Classifies pairs of sentences, which are padded to one length."""

    def __init__(self, size: Size, dropout: float, classes: int) -> None:
        self.context = size.context
        self.embeddings, self.encoder = BertEmbeddings(size, dropout), BertEncoder(size, dropout)
        self.pooler = nn.Sequential({"dense": nn.Linear(size.width, size.width), "act": nn.Tanh()})
        self.dropout, self.classifier = nn.Dropout(dropout), nn.Linear(size.width, classes)

    def forward(self, tokens: ht.Op, segments: ht.Op, lengths: ht.Op) -> ht.Op:
        shown = ht.less_op(ht.arange_op(0, self.context), lengths[:, None])[:, None, None, :]
        x = self.encoder(self.embeddings(tokens, segments), shown)
        return self.classifier(self.dropout(self.pooler(x[:, 0])))


def perceptron(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())))


class DLRM(nn.Module):
    """Each table's bag and the dense features make a vector, and the dot products of all pairs decide."""

    def __init__(self, tables: int, rows: int, width: int, hidden: int) -> None:
        self.bottom = perceptron(13, hidden // 2, hidden // 4, width)
        self.tables = nn.ModuleList(nn.Embedding(rows, width) for _ in range(tables))
        self.top = perceptron(width + tables * (tables + 1) // 2, hidden, hidden, hidden // 2, hidden // 4)
        self.head = nn.Linear(hidden // 4, 2)

    def forward(self, dense: ht.Op, ids: ht.Op) -> ht.Op:
        """`ids` is (tables, batch, ids in a bag)."""
        x = self.bottom(dense)
        bags = [ht.embedding_bag_op(table.weight, ids[number]) for number, table in enumerate(self.tables)]
        vectors = ht.unflatten_op(ht.concatenate_op([x, *bags], 1), 1, (len(bags) + 1, -1))
        pairs = ht.tril_lookup_op(ht.batch_matmul_op(vectors, vectors, trans_B=True), -1)
        return self.head(self.top(ht.concatenate_op([x, pairs], 1)))
