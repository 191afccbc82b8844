"""Models with random weights, and random batches for them."""

from typing import Any

import torch

from .job import Job, Text, Vision

_CLASSES = 1000
Batch = tuple[torch.Tensor, torch.Tensor]  # inputs and labels


def build(job: Job) -> Any:
    """The job's model, on the default device."""
    if isinstance(job.model, Text):
        model = _language_model(job.model, job.attention)
    else:
        model = _classifier(job.model)
    return model.bfloat16().train() if job.precision == "bf16" else model.train()


def _language_model(text: Text, attention: str) -> Any:
    import transformers  # Each library takes seconds to import, and a job needs only one.

    config = transformers.AutoConfig.for_model(
        text.family,
        vocab_size=text.vocabulary,
        hidden_size=text.width,
        intermediate_size=4 * text.width,
        ffn_dim=4 * text.width,  # OPT's name for it
        num_hidden_layers=text.layers,
        num_attention_heads=text.heads,
        num_key_value_heads=text.heads,
        head_dim=text.width // text.heads,
        max_position_embeddings=2 * text.length,  # room for random lengths
        bos_token_id=1,
        eos_token_id=2,
        use_cache=False,
    )
    masked = text.family == "bert"
    kind = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    return kind.from_config(config, attn_implementation=attention)


def _classifier(vision: Vision) -> Any:
    import timm

    options = {"depth": vision.layers} if vision.layers else {}
    return timm.create_model(vision.family, num_classes=_CLASSES, **options)


def random_batch(job: Job, length: int | None = None) -> Batch:
    """A batch on the host. `length` overrides a language model's number of tokens."""
    if isinstance(job.model, Text):
        tokens = torch.randint(job.model.vocabulary, (job.batch, length or job.model.length))
        return tokens, tokens
    images = torch.rand(job.batch, 3, job.model.pixels, job.model.pixels)
    return images, torch.randint(_CLASSES, (job.batch,))


def loss(job: Job, model: Any, batch: Batch) -> torch.Tensor:
    """Run the forward pass in the job's precision."""
    inputs, labels = batch
    autocast = job.precision == "autocast"
    with torch.autocast("cuda", torch.bfloat16, enabled=autocast, cache_enabled=not job.graphed):
        if isinstance(job.model, Text):
            return model(inputs, labels=labels).loss
        return torch.nn.functional.cross_entropy(model(inputs), labels)
