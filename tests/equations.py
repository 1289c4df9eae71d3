"""Every method written out once more from its paper, in float64, with none of normlab's code.

Only the weights come from the model. Constants such as eps are spelt out, so the YAMLs are checked too.
"""

import math

import torch


def unit(x):
    return x / (x**2).sum(-1, keepdim=True).sqrt()


def centred(x):
    return x - x.mean(-1, keepdim=True)


def over_rms(x, eps):
    return x / ((x**2).mean(-1, keepdim=True) + eps).sqrt()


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
    def __init__(self, model, real=None, blend=1.0):
        self.s, self.training, self.real, self.blend = model.config.flat(), model.training, real, blend
        self.p = dict(model.named_parameters(remove_duplicate=False))
        self.p |= {name: value.clone() for name, value in model.named_buffers() if "running" in name}
        self.d, self.n, self.heads = self.s["width"], self.s["depth"], self.s["heads"]
        self.placement, self.scores = self.s["placement"], 0

    def logits(self, tokens):
        p, x = self.p, self.embed(tokens)
        if self.placement == "ngpt":
            x = unit(x)
        elif self.s.get("placement.embedding_norm"):
            x = self.norm("placement.embedding_norm", x)
        elif self.placement == "resi_dual":
            x = (x, x)
        elif self.placement == "hyper":
            x = [x] * self.s["placement.streams"]
        for block in range(1, self.n + 1):
            for branch in ("attn", "ffn"):
                x = self.sublayer(x, block, branch)
        if self.placement == "resi_dual":
            x = x[0] + self.norm("placement.norm", x[1])
        elif self.placement == "hyper":
            x = self.norm("placement.norm", sum(x))
        elif self.placement in ("pre", "sandwich", "olmo2", "subln", "layerscale", "mixln", "lnscale"):
            x = self.norm("placement.norm", x)
        logits = self.linear("head", x)
        return logits * p["logit_scale.weight"] * math.sqrt(self.d) if self.placement == "ngpt" else logits

    def embed(self, tokens):
        x, length = self.p["embedding.weight"][tokens], tokens.shape[1]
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
        match kind:
            case "pre" | "subln":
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

    def attention(self, name, x, block):
        p, size = self.p, self.d // self.heads
        q, k, v = self.linear(f"{name}.qkv", x).split(self.d, -1)
        gain_q, gain_k = (p.get(f"{name}.qk_norm.{part}.weight") for part in ("query", "key"))
        if self.s["attention.qk_norm"] and self.placement == "olmo2":
            q, k = gain_q * over_rms(q, 1e-6), gain_k * over_rms(k, 1e-6)
        q, k, v = (t.reshape(*x.shape[:2], self.heads, size) for t in (q, k, v))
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
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        if self.real is not None:
            weights = weights * self.real[:, None, None, :]
        if self.s["objective"] == "clm":
            weights = weights.tril()
        mixed = torch.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdim=True), v).reshape(x.shape)
        return self.linear(f"{name}.out", self.inner_norm(name, mixed))

    def ffn(self, name, x):
        h = self.linear(f"{name}.up", x)
        if self.s["activation"] == "swiglu":
            u, w = h.chunk(2, -1)
            if self.placement == "ngpt":
                s_u, s_w = self.p[f"{name}.scale.weight"].chunk(2)
                u, w = s_u * u, math.sqrt(self.d) * s_w * w
            h = u * w / (1 + (-w).exp())
        else:
            h = {
                "relu": h * (h > 0),
                "gelu": h * (1 + torch.erf(h / math.sqrt(2))) / 2,
                "sigmoid": 1 / (1 + (-h).exp()),
            }[self.s["activation"]]
        return self.linear(f"{name}.down", self.inner_norm(name, h))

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
