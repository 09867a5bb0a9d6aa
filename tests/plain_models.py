"""The models' equations stated plainly: one image, one sequence, one step at a time, with no packing."""

import math

import torch
from torch.nn.functional import layer_norm, linear


def log_probs(model, name, features, boxes, tokens):
    """Of tokens[1:], given one image's unpadded features."""
    hidden = {"butd": butd, "butr": butr, "m2": m2, "ort": ort}[name](model, features, boxes, tokens[:-1])
    return model.output(hidden).log_softmax(1)[torch.arange(len(tokens) - 1), tokens[1:]]


def lstm(module, inputs, state):
    """PyTorch's own cell, on the module's weights side by side."""
    weight = torch.cat([module.recurrent.weight, *(module.inputs[name].weight for name in module.inputs)], 1)
    unused = weight.new_zeros(len(weight), state[0].shape[0])
    h, c = torch.lstm_cell(torch.cat(inputs)[None], [s[None] for s in state], weight, unused, *module.biases)
    return h[0], c[0]


def additive(module, regions, query):
    return module.score(torch.tanh(module.key(regions) + module.query(query)))[:, 0].softmax(0) @ regions


def butd(model, v, boxes, tokens):
    h2, c2, h1, c1 = model.initial(v.mean(0)).chunk(4)
    hidden = []
    for token in tokens:
        h1, c1 = lstm(model.lstm1, [h1, h2, model.embedding.weight[token], v.mean(0)], (h1, c1))
        h2, c2 = lstm(model.lstm2, [h1, h2, additive(model.attention, v, h1)], (h2, c2))
        hidden.append(h2)
    return torch.stack(hidden)


def butr_image(model, v):
    e = model.region(v)
    pooled = model.region_score(e)[:, 0].softmax(0) @ e
    return e, pooled / pooled.norm()


def butr_states(model, tokens):
    g = c = model.embedding.weight.new_zeros(model.width)
    states = []
    for token in tokens:
        g, c = lstm(model.lstm1, [g, model.embedding.weight[token]], (g, c))
        states.append(g)
    return torch.stack(states)


def butr_sentence(model, tokens):
    g = butr_states(model, tokens[:-1])
    if model.pooling == "weight":
        pooled = model.state_score(g)[:, 0].softmax(0) @ g
    else:
        pooled = g[-1] if model.pooling == "last" else g.mean(0)
    return model.sentence(pooled) / model.sentence(pooled).norm()


def butr(model, v, boxes, tokens):
    e, p = butr_image(model, v)
    h, c = model.initial(p).chunk(2)
    hidden = []
    for g in butr_states(model, tokens):
        h, c = lstm(model.lstm2, [h, g, additive(model.attention, e, g)], (h, c))
        hidden.append(h)
    return torch.stack(hidden)


def ranking_loss(images, sentences, margin, negatives):
    s, n = images @ sentences.T, len(images)
    combine = max if negatives == "hardest" else lambda hinges: sum(hinges) / (n - 1)
    total = 0
    for i in range(n):
        total = total + combine((margin + s[i, j] - s[i, i]).clamp(min=0) for j in range(n) if j != i)
        total = total + combine((margin + s[j, i] - s[i, i]).clamp(min=0) for j in range(n) if j != i)
    if negatives == "hardest" and total / n >= 2 * margin:
        return ranking_loss(images, sentences, margin, "all")
    return total / n


def attention(q, k, v, heads, bias=None, causal=False):
    outputs = []
    for head, (qh, kh, vh) in enumerate(zip(*(x.chunk(heads, 1) for x in (q, k, v)), strict=True)):
        logits = qh @ kh.T / math.sqrt(qh.shape[1]) + (0 if bias is None else bias[..., head])
        if causal:
            logits = logits.masked_fill(torch.ones_like(logits).triu(1) > 0, -math.inf)
        outputs.append(logits.softmax(1) @ vh)
    return torch.cat(outputs, 1)


def positions(count, first, like):
    width = like.shape[1]
    wave = [math.sin, math.cos]
    rows = [
        [wave[i % 2](p / 10000 ** (i // 2 * 2 / width)) for i in range(width)]
        for p in range(first, first + count)
    ]
    return like.new_tensor(rows)


def feed_forward(layer, x):
    return layer.feed_forward[3](layer.feed_forward[0](x).relu())


def m2(model, v, boxes, tokens):
    norm = model.region[3]
    x = layer_norm(model.region[0](v).relu(), norm.normalized_shape, norm.weight, norm.bias, 1e-5)
    levels = []
    for layer in model.encoder:
        q, k, val = layer.self_input(x).chunk(3, 1)
        k = torch.cat([k, math.sqrt(x.shape[1] / layer.heads) * layer.memory_keys[0]])
        val = torch.cat([val, math.sqrt(len(layer.memory_values[0])) * layer.memory_values[0]])
        x = layer.self_norm(x + layer.self_output(attention(q, k, val, layer.heads)))
        x = layer.feed_forward_norm(x + feed_forward(layer, x))
        levels.append(x)
    y = model.embedding.weight[tokens] + positions(len(tokens), 1, x)
    for layer in model.decoder:
        s = layer.self_norm(
            y + layer.self_output(attention(*layer.self_input(y).chunk(3, 1), layer.heads, causal=True))
        )
        y = 0
        weights, biases = layer.gates.weight.chunk(len(levels)), layer.gates.bias.chunk(len(levels))
        for weight, bias, level in zip(weights, biases, levels, strict=True):
            attended = attention(layer.cross_query(s), *layer.cross_memory(level).chunk(2, 1), layer.heads)
            c = layer.cross_norm(s + layer.cross_output(attended))
            y = y + linear(torch.cat([s, c], 1), weight, bias).sigmoid() * c / math.sqrt(len(levels))
        y = layer.feed_forward_norm(y + feed_forward(layer, y))
    return y


def unbiased_norm(module, x):
    return module.weight * (x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-6) + module.bias


def relation(first, second):
    (cxi, cyi, wi, hi), (cxj, cyj, wj, hj) = (
        ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1) for x1, y1, x2, y2 in (first, second)
    )
    ratios = [max(abs(cxi - cxj) / wi, 1e-3), max(abs(cyi - cyj) / hi, 1e-3), wi / wj, hi / hj]
    z = [100 * math.log(ratio) / 1000 ** (k / 8) for ratio in ratios for k in range(8)]
    return [*map(math.sin, z), *map(math.cos, z)]


def ort(model, v, boxes, tokens):
    x = model.region[0](v).relu()
    relations = x.new_tensor([[relation(i, j) for j in boxes.tolist()] for i in boxes.tolist()])
    geometry = linear(relations, model.geometry.weight, model.geometry.bias).relu().clamp(min=1e-6).log()
    for layer, bias in zip(model.encoder, geometry.chunk(len(model.encoder), 2), strict=True):
        projected = layer.self_input(unbiased_norm(layer.self_norm, x))
        x = x + layer.self_output(attention(*projected.chunk(3, 1), layer.heads, bias))
        x = x + feed_forward(layer, unbiased_norm(layer.feed_forward_norm, x))
    x = unbiased_norm(model.encoder_norm, x)
    y = math.sqrt(x.shape[1]) * model.embedding.weight[tokens] + positions(len(tokens), 0, x)
    for layer in model.decoder:
        projected = layer.self_input(unbiased_norm(layer.self_norm, y))
        y = y + layer.self_output(attention(*projected.chunk(3, 1), layer.heads, causal=True))
        query = layer.cross_query(unbiased_norm(layer.cross_norm, y))
        y = y + layer.cross_output(attention(query, *layer.cross_memory(x).chunk(2, 1), layer.heads))
        y = y + feed_forward(layer, unbiased_norm(layer.feed_forward_norm, y))
    return unbiased_norm(model.decoder_norm, y)
