"""The keys of summary.json and their types. docs/run-format.md says what each means."""

from typing import Literal, NotRequired, TypedDict

from normlab.runs.history import Manifest

Status = Literal["running", "finished", "stopped", "interrupted", "crashed"]
Outcome = Literal["learned", "stalled", "diverged", "undecided"]


class FindingEntry(TypedDict):
    kind: str
    step: int
    layers: list[int]
    evidence: str


class BrokenModule(TypedDict):
    step: int
    module: str
    dtype: str
    fp16_overflow: bool


class StopEntry(TypedDict):
    step: int
    reason: str


class Lineage(TypedDict):
    run: str
    step: int
    handover: NotRequired[dict[str, float]]


class Environment(TypedDict, total=False):
    python: str
    torch: str
    normlab: str
    device: str
    hardware: str
    threads: int
    kernels: bool
    ranks: int


class Summary(TypedDict, total=False):
    """Every run has the keys of the first group. The rest depends on its source and its release."""

    format: int
    status: Status
    outcome: Outcome
    findings: list[FindingEntry]
    steps_done: int
    val_loss: float | None
    floor_loss: float | None
    tokens_per_s: float | None
    data_hash: str | None

    source: Literal["train", "probe", "log"]
    reason: str
    blew_up: bool
    notes: list[str]
    error: str
    history: Manifest
    last_setting: str | None
    parameters: int
    environment: Environment
    seconds: float
    statistics: dict[str, dict[str, str | bool]]

    # Of `normlab train`.
    overrides: list[str]
    parent: Lineage | None
    code_hash: str
    numerics: int
    plugins: dict[str, dict[str, str]]
    labels: dict[str, str]
    scales_branches: bool
    rate_scale: float
    data: str
    data_path: str | None
    vocab_size: int
    tokens_per_step: int
    flops_per_token: float | None
    bytes_per_token: float | None
    tokens: int
    flops: float
    mfu: float
    perplexity: float
    bits_per_byte: float
    row_offset: int
    cpu_s: float | None
    attention_checked: bool

    # Of a user's own loop.
    blocks: list[str]
    stacks: dict[str, list[int]]
    floor_from_labels: bool
    weights_precision: str
    not_updated: dict[str, int]
    non_finite_module: BrokenModule
    top_k: int
    expert_loads: dict[str, list[int]]
    stop: StopEntry

    # Of another tool's log.
    written_by: str | None
    log_end: int
    """The last step of any record, even of one without a loss."""
    columns: dict[str, str]


UNMEASURED: Summary = {"val_loss": None, "floor_loss": None, "tokens_per_s": None, "data_hash": None}
