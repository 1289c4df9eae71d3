"""Every method written out once more from its paper, in float64, with none of normlab's code.

Only the weights come from the model. Constants such as eps are spelt out, so the YAMLs are checked too.
"""

import math

import torch

NO_FINAL_NORM = ("post", "deep", "admin", "keel", "rezero", "ngpt", "spannorm")


def unit(x):
    return x / (x**2).sum(-1, keepdim=True).sqrt()


def centred(x):
    return x - x.mean(-1, keepdim=True)


def over_rms(x, eps):
    return x / ((x**2).mean(-1, keepdim=True) + eps).sqrt()


def soft_cap(z, c):
    return c * torch.tanh(z / c) if c else z


def rope(x, base):
    """[B, T, heads, d_h]: a rotation matrix for each position, built entry by entry."""
    length, size = x.shape[1], x.shape[-1]
    matrices = torch.zeros(length, size, size, dtype=torch.float64)
    for t in range(length):
        for i in range(0, size, 2):
            angle = t / base ** (i / size)
            matrices[t, i, i] = matrices[t, i + 1, i + 1] = math.cos(angle)
            matrices[t, i, i + 1], matrices[t, i + 1, i] = -math.sin(angle), math.sin(angle)
    return torch.einsum("tij,bthj->bthi", matrices, x)


class Equations:
    def __init__(self, model, real=None, blend=1.0, step=0):
        self.s, self.training, self.real, self.blend = model.config.flat(), model.training, real, blend
        self.p = dict(model.named_parameters(remove_duplicate=False))
        self.p |= {name: value.clone() for name, value in model.named_buffers() if "running" in name}
        self.d, self.n, self.heads = self.s["width"], self.s["depth"], self.s["heads"]
        self.placement, self.scores = self.s["placement"], 0
        self.step, self.first_values = step, None

    def logits(self, tokens):
        p, x = self.p, self.embed(tokens)
        if self.placement == "ngpt":
            x = unit(x)
        elif self.s.get("placement.embedding_norm"):
            x = self.norm("placement.embedding_norm", x)
        elif self.placement in ("resi_dual", "siamesenorm"):
            x = (x, x)
        elif self.placement in ("hyper", "mhc"):
            x = [x] * self.s["placement.streams"]
        self.outputs = [x]
        for block in range(1, self.n + 1):
            self.block_input = x
            for branch in ("attn", "ffn"):
                x = self.sublayer(x, block, branch)
            if self.placement == "denseformer":
                x = self.depth_weighted_average(x, block)
        if self.placement == "resi_dual":
            x = x[0] + self.norm("placement.norm", x[1])
        elif self.placement in ("hyper", "mhc"):
            x = self.norm("placement.norm", sum(x))
        elif self.placement == "siamesenorm":
            x = self.norm("placement.x_norm", x[0]) + self.norm("placement.y_norm", x[1])
            x = self.norm("placement.norm", x)
        elif self.s.get("placement.base", self.placement) not in NO_FINAL_NORM:
            x = self.norm("placement.norm", x)
        logits = self.linear("head", x)
        if self.placement == "ngpt":
            logits = logits * p["logit_scale.weight"] * math.sqrt(self.d) * math.sqrt(1024 / self.d)
        return soft_cap(logits, self.s["logit_soft_cap"])

    def embed(self, tokens):
        x, length = self.p["embedding.weight"][tokens], tokens.shape[1]
        if self.s["tie_embeddings"]:
            vocabulary = len(self.p["head.weight"])
            head_std = (
                self.s["init_std"] if self.s["init"] == "normal" else math.sqrt(2 / (vocabulary + self.d))
            )
            x = self.p["head.weight"][tokens] * self.s["embedding_std"] / head_std
        if self.s["positions"] == "learned":
            x = x + self.p["positions"][:length]
        if self.s["norm"] in ("dyt", "derf"):
            x = x * self.p["embedding_gain"]
        if self.s["positions"] == "sinusoidal":
            waves = [
                [(math.cos if i % 2 else math.sin)(t / 1e4 ** (i // 2 * 2 / self.d)) for i in range(self.d)]
                for t in range(length)
            ]
            waves = torch.tensor(waves, dtype=torch.float64)
            x = x + (unit(waves) if self.placement == "ngpt" else waves)
        return x

    def sublayer(self, x, block, branch):
        p, n, kind = self.p, self.n, self.placement
        name, link = f"blocks.{block - 1}.{branch}", f"blocks.{block - 1}.{branch}_link"

        def f(h):
            return self.attention(name, h, block) if branch == "attn" else self.ffn(name, h)

        def norm(h, which="norm"):
            return self.norm(f"{link}.{which}", h)

        def join(skip, h, after=lambda y: y):
            return self.shortcut(f"{link}.shortcut", skip, after(f(h)), h)

        if kind == "mixln":
            kind = "post" if block <= n // 4 else "pre"
        if kind == "keel" and block == 1 and branch == "attn":
            kind = "pre"
        if kind == "hybridnorm" and block == 1 and self.s["placement.first_pre"]:
            kind = "pre"
        if kind == "prores":
            link += ".inner"
        match kind:
            case "pre" | "subln" | "denseformer":
                return join(x, norm(x))
            case "post":
                return norm(join(x, x))
            case "deep":
                return norm(join((2 * n) ** 0.25 * x, x))
            case "admin":
                return norm(join(math.sqrt((2 * n + 1) / math.log(2 * n + 1) - 1) * x, x))
            case "keel":
                return norm(join((1 if block == 1 else 2 * n) * x, norm(x, "input_norm")))
            case "sandwich":
                return join(x, norm(x), lambda y: self.norm(f"{name}.outer_norm", y))
            case "olmo2":
                return join(x, x, lambda y: self.norm(f"{name}.outer_norm", y))
            case "rezero":
                return join(x, x, lambda y: p[f"blocks.{block - 1}.attn_link.gain"] * y)
            case "layerscale":
                return join(x, norm(x), lambda y: p[f"{link}.scale"] * y)
            case "lnscale":
                return join(x, norm(x) / math.sqrt(block))
            case "ngpt":
                alpha = p[f"{link}.alpha.weight"] * 0.05 * math.sqrt(self.d)
                return unit(x + alpha.abs() * (unit(f(x)) - x))
            case "resi_dual":
                y = f(x[0])
                return norm(self.shortcut(f"{link}.shortcut", x[0], y, x[0])), x[1] + y
            case "hyper":
                return self.hyper(link, x, f)
            case "mhc":
                return self.mhc(link, x, f)
            case "attnres":
                self.outputs.append(f(norm(x)))
                return self.attention_over_depth(link)
            case "hybridnorm":
                return join(x, x) if branch == "attn" else join(norm(x), norm(x))
            case "spannorm" if branch == "attn":
                return norm(join(x, norm(x, "input_norm") if block == 1 else x))
            case "spannorm":
                return norm(join(self.block_input, x))
            case "siamesenorm":
                normed = norm(x[0], "x_norm")
                h = norm(normed + norm(x[1], "y_norm"))
                y = f(h)
                return self.shortcut(f"{link}.shortcut", normed, y / math.sqrt(2 * block), h), x[1] + y
            case "prores":
                warmup = self.s["placement.warmup"] or self.s["steps"] / 4 / n
                factor = min(1, self.step / (warmup * block))
                if self.s["placement.base"] == "post":
                    return norm(join(x, x, lambda y: factor * y))
                return join(x, norm(x), lambda y: factor * y)
            case "gpas":
                a, total = p[f"blocks.{block - 1}.attn_link.gate"], join(x, norm(x))
                return total - a / (1 + (-a).exp()) * total.detach()
        raise AssertionError(f"Write placement={kind} out here.")

    def hyper(self, link, streams, f):
        p, count = self.p, len(streams)

        def weight(i, column):
            static = p[f"{link}.static"][i, column]
            if not self.s["placement.dynamic"]:
                return static
            scale = p[f"{link}.dynamic.{'write' if column == count + 1 else 'mix'}_scale"]
            normed = self.norm(f"{link}.dynamic.norm", torch.stack(streams))[i]
            return static + scale * torch.tanh(normed @ p[f"{link}.dynamic.weight"][:, column, None])

        mixed = [sum(weight(i, j) * streams[i] for i in range(count)) for j in range(count + 1)]
        h = self.norm(f"{link}.norm", mixed[0])
        y = f(h)
        return [
            self.shortcut(f"{link}.shortcut", mixed[1 + j], weight(j, count + 1) * y, h) for j in range(count)
        ]

    def mhc(self, link, streams, f):
        n, scale = len(streams), self.p[f"{link}.scale"]
        product, bias = (
            over_rms(torch.cat(streams, -1), 1e-6) @ self.p[f"{link}.weight"].T,
            self.p[f"{link}.bias"],
        )
        pre = torch.sigmoid(scale[0] * product[..., :n] + bias[:n])
        post = 2 * torch.sigmoid(scale[1] * product[..., n : 2 * n] + bias[n : 2 * n])
        res = (scale[2] * product[..., 2 * n :] + bias[2 * n :]).exp().unflatten(-1, (n, n))
        for _ in range(20):
            res = res / res.sum(-2, keepdim=True)
            res = res / res.sum(-1, keepdim=True)
        h = self.norm(f"{link}.norm", sum(pre[..., [j]] * streams[j] for j in range(n)))
        y, mixed = f(h), res @ torch.stack(streams, -2)
        return [self.shortcut(f"{link}.shortcut", mixed[..., i, :], post[..., [i]] * y, h) for i in range(n)]

    def attention_over_depth(self, link):
        (embedded, *outputs), groups = self.outputs, self.s["placement.groups"]
        size = math.ceil(2 * self.n / groups) if groups else 1
        sources = [embedded, *(sum(outputs[i : i + size]) for i in range(0, len(outputs), size))]
        keys = [self.p[f"{link}.key_gain"] * over_rms(v, 1e-6) for v in sources]
        weights = [(key @ self.p[f"{link}.query"]).exp()[..., None] for key in keys]
        return sum(w * v for w, v in zip(weights, sources, strict=True)) / sum(weights)

    def depth_weighted_average(self, x, block):
        self.outputs.append(x)
        if block % self.s["placement.period"]:
            return x
        sources = [v for j, v in enumerate(self.outputs) if (block - j) % self.s["placement.dilation"] == 0]
        return sum(
            a * v for a, v in zip(self.p[f"blocks.{block - 1}.ffn_link.weights"], sources, strict=True)
        )

    def attention(self, name, x, block):
        p, size = self.p, self.d // self.heads
        kv_heads = self.s["attention.kv_heads"] or self.heads
        if kv_heads == self.heads:
            q, k, v = self.linear(f"{name}.qkv", x).split(self.d, -1)
        else:
            q, k, v = (self.linear(f"{name}.qkv.{part}", x) for part in ("query", "key", "value"))
        gain_q, gain_k = (p.get(f"{name}.qk_norm.{part}.weight") for part in ("query", "key"))
        if self.s["attention.qk_norm"] and self.placement == "olmo2":
            q, k = gain_q * over_rms(q, 1e-6), gain_k * over_rms(k, 1e-6)
        q, k, v = (t.reshape(*x.shape[:2], -1, size) for t in (q, k, v))
        k, v = (t[:, :, [head * kv_heads // self.heads for head in range(self.heads)]] for t in (k, v))
        if self.placement == "hybridnorm":
            parts = {"query": q, "key": k, "value": v}
            q, k, v = (p[f"{name}.qkv_norm.{part}.weight"] * over_rms(t, 1e-6) for part, t in parts.items())
        if block == 1:
            self.first_values = v
        elif self.s["attention.value_residual"]:
            v = 0.5 * self.first_values + 0.5 * v
        if self.s["attention.qk_norm"] and self.placement != "olmo2":
            q, k = gain_q * over_rms(centred(q), 1e-6), gain_k * over_rms(centred(k), 1e-6)
        if self.s["positions"] == "rope":
            q, k = rope(q, self.s["rope_base"]), rope(k, self.s["rope_base"])
        if self.placement == "ngpt":
            s_qk = (p[f"{name}.qk_scale.scale.weight"] * math.sqrt(self.d)).view(self.heads, size)
            scores = torch.einsum("bqhd,bkhd->bhqk", s_qk * unit(q), s_qk * unit(k)) * math.sqrt(size)
        else:
            scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(size)
        if self.s["attention"] == "realformer":
            self.scores = self.scores + scores
            scores = self.scores / (block if self.s["attention.mode"] == "mean" else 1)
        scores = soft_cap(scores, self.s["attention.soft_cap"])
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        if self.real is not None:
            weights = weights * self.real[:, None, None, :]
        if self.s["objective"] == "clm":
            weights = weights.tril()
        mixed = torch.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdim=True), v).reshape(x.shape)
        if self.s["attention.gate"]:
            mixed = mixed / (1 + (-x @ p[f"{name}.gate.linear.weight"].T).exp())
        return self.linear(f"{name}.out", self.inner_norm(name, mixed))

    def ffn(self, name, x):
        if self.s["ffn"] == "dense":
            return self.expert(name, x, 0, 1)
        s, z = self.s, x @ self.p[f"{name}.router.linear.weight"].T
        scores = (
            z.exp() / z.exp().sum(-1, keepdim=True) if s["ffn.scores"] == "softmax" else 1 / (1 + (-z).exp())
        )
        higher = (scores[..., None, :] > scores[..., None]).sum(-1)
        g = scores * (higher < s["ffn.top_k"])
        g = s["ffn.scale"] * (g / g.sum(-1, keepdim=True) if s["ffn.renormalise"] else g)
        weights = [*g.split(1, -1), *[1] * s["ffn.shared"]]
        return sum(weight * self.expert(name, x, i, len(weights)) for i, weight in enumerate(weights))

    def expert(self, name, x, index, count):
        h = self.linear(f"{name}.up", x).chunk(count, -1)[index]
        if self.s["activation"] == "swiglu":
            u, w = h.chunk(2, -1)
            if self.placement == "ngpt":
                s_u, s_w = self.p[f"{name}.scale.weight"].chunk(2)
                u, w = s_u * u, math.sqrt(self.d) * s_w * w
            h = u * w / (1 + (-w).exp())
        else:
            h = {
                "relu": h * (h > 0),
                "relu2": h * h * (h > 0),
                "gelu": h * (1 + torch.erf(h / math.sqrt(2))) / 2,
                "gelu_tanh": h * (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3))) / 2,
                "sigmoid": 1 / (1 + (-h).exp()),
            }[self.s["activation"]]
        return self.linear(f"{name}.down", self.inner_norm(name, h)).chunk(count, -1)[index]

    def inner_norm(self, name, x):
        return self.norm(f"{name}.inner_norm", x) if self.placement == "subln" else x

    def linear(self, name, x):
        return x @ self.p[f"{name}.weight"].T + (self.p[f"{name}.bias"] if self.s["bias"] else 0)

    def shortcut(self, name, x, y, branch_input):
        match self.s["shortcut"]:
            case "identity":
                return x + y
            case "none":
                return y
            case "scaled":
                return self.s["shortcut.skip"] * x + self.s["shortcut.branch"] * y
            case "gated":
                g = torch.sigmoid(
                    branch_input @ self.p[f"{name}.gate.weight"].T + self.p[f"{name}.gate.bias"]
                )
                return (1 - g) * x + (g * y if self.s["shortcut.exclusive"] else y)
            case "projection":
                return x @ self.p[f"{name}.linear.weight"].T + y
            case "dropout" if not self.training:
                return 0.5 * x + y
        raise AssertionError(f"Write shortcut={self.s['shortcut']} out here.")

    def norm(self, name, x, kind=None):
        p = self.p
        g, b = p.get(f"{name}.weight"), p.get(f"{name}.bias")
        match kind or self.s["norm"]:
            case "none":
                return x
            case "layernorm":
                return g * over_rms(centred(x), 1e-5) + b
            case "rmsnorm":
                return g * over_rms(x, 1e-5 if kind else 1e-6)
            case "layernorm_std":
                std = ((centred(x) ** 2).sum(-1, keepdim=True) / (x.shape[-1] - 1)).sqrt()
                return g * centred(x) / (std + 1e-6) + b
            case "groupnorm":
                return (
                    g * torch.cat([over_rms(centred(part), 1e-5) for part in x.chunk(self.heads, -1)], -1) + b
                )
            case "scalenorm":
                return g * unit(x)
            case "dyt":
                return g * torch.tanh(p[f"{name}.alpha"] * x) + b
            case "derf":
                return g * torch.erf(p[f"{name}.alpha"] * x + p[f"{name}.shift"]) + b
            case "batchnorm":
                rows = (x if self.real is None else x[..., self.real, :]).reshape(-1, x.shape[-1])
                mean, var = rows.mean(0), ((rows - rows.mean(0)) ** 2).mean(0)
                if not self.training:
                    mean, var = p[f"{name}.running_mean"], p[f"{name}.running_var"]
                return g * (x - mean) / (var + 1e-5).sqrt() + b
            case "prepbn":
                start = "layernorm" if self.s["norm.init"] == "vision" else "rmsnorm"
                repbn = self.norm(f"{name}.batch_norm", x, "batchnorm") + p[f"{name}.eta"] * x
                return self.blend * self.norm(f"{name}.token_norm", x, start) + (1 - self.blend) * repbn
        raise AssertionError(f"Write norm={self.s['norm']} out here.")
