"""The catalogue of fixes. docs/findings.md and docs/serving.md list them for users.

Each has a module. Its docstring gives the evidence that it needs and what rules it out, its `FIX`
gives the settings, and its `propose` yields a `Proposal` for each finding that it would fix.

Settings are spelled as in the sources of Megatron-LM (megatron-core 0.16 and 0.21), torchtitan 0.2,
DeepSpeed 0.20, PyTorch 2.11, transformers 5, vLLM and SGLang (0.5 and 1.0).
"""
