"""Every setting of a run, with its type, range and meaning. The defaults are in configs/config.yaml."""

from typing import Annotated, Any, Literal

from pydantic import Field

from normlab.config.data import DataConfig, TokenizerConfig
from normlab.config.judge import Thresholds
from normlab.config.meaning import EXECUTION, FIXED, MODEL, OURS, SCANNED, Meaning
from normlab.config.method import Method
from normlab.config.probe import PROBED, ProbeConfig
from normlab.config.section import Count, NonNegative, Positive, Section, Share, Whole
from normlab.config.skips import BatchNumbers

NORMAL_INITS = ("normal", "gpt2")
"""The inits that take `init_std`."""
Objectives = Literal["mlm", "clm"]
"""Each has its class in data/objective.py."""
CAUSAL_OBJECTIVES, MASKED_OBJECTIVES = ("clm",), ("mlm",)
OUR_MODEL, HF_MODEL = "normlab.model.encoder.Encoder", "normlab.model.foreign.hugging_face.language_model"
"""The targets of model=normlab and model=hf."""

_TEXT, _CHECKED = Meaning(text=True), Meaning(also_in=("check",))
_ONCE = Meaning(inherited=False)
# It decides a run only through the setting that it sets.
_SHORTHAND = Meaning(decides="nothing", inherited=False, also_in=("check", "scan"))
_BIASED = Meaning(void=lambda s: not s["bias"] and "bias=false leaves out every bias")
_MASKS = Meaning(
    void=lambda s: s["objective"] not in MASKED_OBJECTIVES and f"objective={s['objective']} masks nothing"
)
_NORMAL = Meaning(
    void=lambda s: s["init"] not in NORMAL_INITS and f"init={s['init']} sets its own scale; add init=normal"
)
_ROTATES = Meaning(void=lambda s: s["positions"] != "rope" and f"positions={s['positions']} does not rotate")
_PERIODIC = Meaning(
    void=lambda s: s["checkpoint.every"] == 0 and "checkpoint.every=0 keeps only the last checkpoint"
)
_WANDB = Meaning(
    void=lambda s: (
        s["logger"] not in ("wandb", "all") and f"logger={s['logger']} does not use W&B; add logger=wandb"
    )
)
_DECAYS = Meaning(void=lambda s: s["weight_decay"] == 0 and "weight_decay=0 turns the decay off")
_ATTENTION_OPTIONS = Meaning(
    neutral_parameters={"gate": False, "value_residual": False, "soft_cap": 0.0, "kv_heads": None}
)
_UNTIED = Meaning(
    void=lambda s: (
        s.get("tie_embeddings", False) and "tie_embeddings=true gives the head the rate of embedding_lr_scale"
    )
)
RateScale = Annotated[NonNegative, Meaning(neutral=1.0), SCANNED]
Processes = Annotated[int, Field(ge=1, le=4096)] | Literal["auto"]


class EvalConfig(Section):
    every: Count
    tokens: Annotated[Count, FIXED, SCANNED]


class CheckpointConfig(Section):
    every: Whole
    keep: Annotated[Count, _PERIODIC]


class WandbConfig(Section):
    project: Annotated[str, Field(pattern=r"^[^/\\,#?%:]{1,128}$")]
    entity: str | None
    group: str | None


class Handover(Section):
    """Where a branch with other `steps` than its parent takes over the parent's schedules."""

    step: Count
    """The last step before `steps` changed."""
    rate: NonNegative
    """That step's learning rate, as a share of the peak."""
    progress: Positive
    """How far the model's own schedules had come by then, as a share of the run."""
    first_steps: Count
    """The `steps` with which the model was first built."""

    def progress_at(self, steps_done: int, steps: int) -> float:
        """The rest of the model's schedules is spread over the steps that are left."""
        return self.progress + (1 - self.progress) * (steps_done - self.step) / (steps - self.step)


class Config(Section):
    model: Annotated[Method, FIXED, SCANNED, Meaning(neutral="normlab")]
    norm: Annotated[Method, MODEL, OURS]
    placement: Annotated[Method, MODEL, OURS]
    shortcut: Annotated[Method, MODEL, OURS]
    attention: Annotated[Method, MODEL, _ATTENTION_OPTIONS, OURS]
    ffn: Annotated[Method, MODEL, Meaning(neutral="dense"), OURS]
    schedule: Method
    optimizer: Annotated[Method, Meaning(fixed="name", neutral="adamw")]
    parametrization: Annotated[Method, MODEL, Meaning(neutral="standard")]
    statistic: Annotated[Method, Meaning(neutral="none"), PROBED, _CHECKED]

    size: Annotated[str, MODEL]
    recipe: Annotated[str, MODEL, Meaning(neutral="classic")]
    depth: Annotated[int, Field(ge=1, le=100_000), MODEL]
    width: Annotated[int, Field(ge=2, le=65_536), MODEL]
    heads: Annotated[Count, MODEL, OURS]
    ffn_mult: Annotated[float, Field(gt=0, le=64), MODEL, OURS]
    match: Annotated[Literal["none", "parameters", "flops"], _SHORTHAND, OURS]
    dropout: Annotated[Share, Meaning(also_in=("check", "scan")), OURS]
    activation: Annotated[Literal["relu", "relu2", "gelu", "gelu_tanh", "swiglu", "sigmoid"], MODEL, OURS]
    bias: Annotated[bool, MODEL, OURS]
    head_bias: Annotated[bool, MODEL, Meaning(neutral=True), _BIASED, OURS]
    positions: Annotated[Literal["rope", "learned", "sinusoidal"], MODEL, OURS]
    rope_base: Annotated[float, Field(gt=1), MODEL, _ROTATES, OURS]
    init: Annotated[Literal["depth_scaled", "xavier", "normal", "gpt2", "t_fixup", "ds_init"], MODEL, OURS]
    init_std: Annotated[Positive, MODEL, _NORMAL, OURS]
    embedding_std: Annotated[Positive, MODEL, OURS]
    tie_embeddings: Annotated[bool, MODEL, Meaning(neutral=False), OURS]
    logit_soft_cap: Annotated[NonNegative, MODEL, Meaning(neutral=0.0), OURS]

    data: Annotated[DataConfig, FIXED, SCANNED]
    tokenizer: Annotated[TokenizerConfig, FIXED, SCANNED]
    objective: Annotated[Objectives, MODEL]
    masking: Annotated[Literal["mask", "bert"], FIXED, SCANNED, _MASKS]
    mask_rate: Annotated[float, Field(gt=0, lt=1), FIXED, SCANNED, _MASKS]
    seq_len: Annotated[int, Field(ge=2, le=1 << 20), FIXED, SCANNED]
    batch_size: Annotated[int, Field(ge=1, le=1 << 20), SCANNED]

    steps: Annotated[Count, _CHECKED]
    tokens: Annotated[Annotated[int, Field(ge=1)] | None, _SHORTHAND]
    seed: Annotated[int, Field(ge=0, lt=1 << 63), MODEL]
    lr: Annotated[float, Field(gt=0, le=1e30), SCANNED]
    warmup: NonNegative
    clip: NonNegative
    weight_decay: NonNegative
    block_lr_scale: Annotated[Positive, SCANNED]
    embedding_lr_scale: RateScale
    head_lr_scale: Annotated[RateScale, _UNTIED]
    norm_lr_scale: RateScale
    independent_decay: Annotated[bool, Meaning(neutral=False), _DECAYS]
    qk_clip: Annotated[NonNegative, Meaning(neutral=0.0), OURS]
    spike_guard: Annotated[Literal["none", "skip", "zclip"], Meaning(neutral="none")]
    skip_batches: Annotated[BatchNumbers, Meaning(neutral=[])]
    beta1: Share
    beta2: Share
    adam_eps: Annotated[Positive, SCANNED]
    z_loss: NonNegative

    precision: Literal["fp32", "tf32", "bf16", "fp16"]
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], EXECUTION, SCANNED]
    compile: bool
    kernels: Annotated[bool, EXECUTION]
    accumulate: Count
    recompute: Annotated[bool, SCANNED]

    probe: ProbeConfig
    eval: EvalConfig
    judge: Annotated[Thresholds, Meaning(decides="verdict")]
    stop_dead: bool

    logger: Annotated[Literal["tensorboard", "wandb", "all", "none"], EXECUTION]
    wandb: Annotated[WandbConfig, EXECUTION, _TEXT, _WANDB, _ONCE]
    checkpoint: Annotated[CheckpointConfig, EXECUTION]
    jobs: Annotated[Processes, EXECUTION, SCANNED, _ONCE]
    threads: Annotated[Processes, EXECUTION, SCANNED]
    parallel: Annotated[Literal["ddp", "fsdp"], Meaning(decides="nothing", neutral="ddp")]
    out: Annotated[str, Field(min_length=1), Meaning(decides="folder"), _TEXT, _ONCE]
    fresh: Annotated[bool, EXECUTION, _ONCE]
    resume: Annotated[str | None, Meaning(decides="folder"), _TEXT, _ONCE]
    resume_step: Annotated[Count | None, Meaning(decides="folder"), _ONCE]
    experiment: Annotated[str | None, EXECUTION, SCANNED, _TEXT]

    overrides: tuple[str, ...] = ()
    """What the user and the experiment asked for, as `key=value`: enough to repeat the run."""
    notes: tuple[str, ...] = ()
    """What the user should hear about these settings."""
    handover: Handover | None = None
    """For a branch that changed `steps`, and its own branches. It is no setting: it lies in the lineage."""

    @property
    def warmup_steps(self) -> int:
        return round(self.warmup * self.steps if self.warmup < 1 else self.warmup)

    @property
    def causal(self) -> bool:
        """Whether the objective hides later tokens from each position."""
        return self.objective in CAUSAL_OBJECTIVES

    @property
    def masks(self) -> bool:
        """Whether the objective takes `masking` and `mask_rate`."""
        return self.objective in MASKED_OBJECTIVES

    @property
    def ffn_width(self) -> int:
        return max(1, round(self.ffn_mult * self.width))

    @property
    def ffn_copies(self) -> tuple[int, int]:
        """How many FFNs of that width a block holds, and through how many each token passes."""
        experts, top_k, shared = (self.ffn.params.get(name) for name in ("experts", "top_k", "shared"))
        if isinstance(experts, int) and isinstance(top_k, int) and isinstance(shared, int):
            return experts + shared, top_k + shared
        return 1, 1

    @property
    def methods(self) -> list[Method]:
        return [getattr(self, group) for group in METHOD_GROUPS if self.has(group)]

    @property
    def is_foreign(self) -> bool:
        """Whether the model is another than normlab's own."""
        return self.model.target != OUR_MODEL

    @property
    def is_pretrained(self) -> bool:
        return self.model.target == HF_MODEL and self.model.params["pretrained"]

    def has(self, key: str) -> bool:
        """False for a setting of normlab's own model that this run's model does not take."""
        return key not in OF_OUR_MODEL or not self.is_foreign or key in self.model.reads

    def flat(self) -> dict[str, Any]:
        """The settings under their command-line keys, as a run's config.yaml holds them."""
        settings: dict[str, Any] = {}
        # A sweep calls this a dozen times a run, and isinstance is slow with pydantic's classes.
        for key, value in vars(self).items():
            if key in ("overrides", "notes", "handover") or (key in OF_OUR_MODEL and not self.has(key)):
                continue
            if key in METHOD_GROUPS:
                settings[key] = value.name
                settings |= {f"{key}.{name}": item for name, item in value.params.items()}
            elif Section in type(value).__mro__:
                for name, item in vars(value).items():
                    settings[key if name == "name" and key in GROUPS else f"{key}.{name}"] = item
            else:
                settings[key] = value
        return settings


METHOD_GROUPS = tuple(key for key, field in Config.model_fields.items() if field.annotation is Method)
OF_OUR_MODEL = frozenset(key for key, field in Config.model_fields.items() if OURS in field.metadata)
PRESETS = ("size", "recipe")
GROUPS = (*METHOD_GROUPS, *PRESETS, "data", "tokenizer")
