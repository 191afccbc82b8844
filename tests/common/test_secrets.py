import random
import string

import pytest

from nsys_recipes.common.secrets import holds_secret, is_secret_name


def made_up(length, signs=string.ascii_letters + string.digits, seed=0):
    return "".join(random.Random(seed).choices(signs, k=length))


HEXADECIMAL = made_up(40, "0123456789abcdef")


@pytest.mark.parametrize(
    "name",
    [
        "hf-token",
        "HF_TOKEN",
        "hfToken",
        "HFToken",
        "hftoken",
        "wandb-api-key",
        "wandb.apiKey",
        "WANDB_KEY",
        "accessToken",
        "token2",
        "token.0",
        "auth.user",
        "api_keys.1",
        "access_tokens.0",
        "github_pat",
        "db-pass",
        "PWD",
        "passphrase",
        "clientSecret",
        "AWS_SECRET_ACCESS_KEY",
        "Authorization",
        "x-auth-token",
        "slack_webhook",
        "creds",
    ]
    + ["api key", "hf token"],
)
def test_secret_names(name):
    assert is_secret_name(name, "hunter2") and is_secret_name(name, 123456789012)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_tokens", 4096),
        ("max_tokens", "auto"),
        ("maxTokens", 10**12),
        ("tokens_per_step", 2**22),
        ("max-num-batched-tokens", 8192),
        ("tokenizer", "llama"),
        ("moe_token_dispatcher_type", "alltoall"),
        ("experts_per_token", 8),
        ("num_key_value_heads", 8),
        ("two_pass", True),
        ("author", "me"),
        ("data_path", "/data"),
    ],
)
def test_a_models_own_tokens_and_keys(name, value):
    assert not is_secret_name(name, value)


@pytest.mark.parametrize(
    "text",
    [
        "hf_" + "a" * 34,
        "sk-proj-" + "a" * 30,
        "AKIA" + "A" * 16,
        HEXADECIMAL,
        "postgres://me:hunter2@db.example/runs",
        "redis://:hunter2@db.example",
        "https://hunter2@git.example/repo",
        "https://store.example/data?sv=1&sig=hunter2",
        "train.py --lr 3 --hf-token hunter2",
        "FOO=1 WANDB_API_KEY=hunter2 python train.py",
        '{"password": "hunter2"}',
        "Bearer hunter2hunter2",
        "-----BEGIN RSA PRIVATE KEY-----",
    ],
)
def test_secret_values(text):
    assert holds_secret("note", text)


def test_random_keys_of_no_known_form():
    keys = [made_up(length, seed=seed) for seed in range(200) for length in (32, 40, 64)]
    assert sum(holds_secret("note", key) for key in keys) >= 0.99 * len(keys)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("model", "Qwen/Qwen3-235B-A22B-Instruct-2507"),
        ("model", "meta-llama/Meta-Llama-3.1-405B-Instruct-FP8"),
        ("run", "TP2PP2DP4_mbs1_gbs64_seq4096"),
        ("git_commit", HEXADECIMAL),
        ("image", "registry.example/pytorch:25.01-py3"),
        ("remote", "ssh://git@git.example/repo"),
        ("data", "s3://bucket/fineweb_edu_100BT/shard_000123"),
        ("command", "vllm serve --max-tokens 4096 --tokenizer llama task-with-a-very-long-name"),
    ],
)
def test_harmless_values(name, text):
    assert not holds_secret(name, text)
