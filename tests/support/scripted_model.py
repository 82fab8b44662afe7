"""A real model whose weights make it recite a script, so that a test knows the exact reply.

Each piece of a script is one added token, and the layers are all zero, so the next token depends on
the last alone: after a piece comes the next piece, and after anything else the first of a script.
"""

import json

import numpy as np
from safetensors.numpy import save_file

from tests.support.server import Server, copy_model

SCRIPTS = {
    "plain": ["It is sunny", " in Paris", " today."],
    "thought": ["<think>\nThe user", " greets me.\n</think>\n\nGood", " morning."],
    "calls": [
        "<think>\nI need two tools.\n</think>\n\n",
        "Let me look.\n",
        '<tool_call>\n{"name": "weather", "arguments": {"city": "Pa',
        'ris"}}\n</tool_call>\n',
        '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>',
    ],
    "patch": [
        '<tool_call>\n{"name": "apply_patch", "arguments": {"input": "*** Begin',
        '\\n+\\"quoted\\""}}\n</tool_call>',
    ],
    "namespaced": ['<tool_call>\n{"name": "mcp__maps__route", "arguments": {}}\n</tool_call>'],
}
PIECES = [piece for script in SCRIPTS.values() for piece in script]
END_TOKEN, FIRST_PIECE = 403, 404
WIDTH = 64
CONTEXT = 2048

TEMPLATE = """
{%- if tools %}
  {{- '<|im_start|>system\\nTools:' }}
  {%- for tool in tools %}{{ '\\n' + tool | tojson }}{% endfor %}
  {{- '<|im_end|>\\n' }}
{%- endif %}
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\\n' }}
  {%- if message.reasoning_content %}
    {{- '<think>\\n' + message.reasoning_content + '\\n</think>\\n\\n' }}
  {%- endif %}
  {{- message.content or '' }}
  {%- for call in message.tool_calls or [] %}
    {%- if message.content or not loop.first %}{{ '\\n' }}{% endif %}
    {{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
    {{- call.function.arguments | tojson + '}\\n</tool_call>' }}
  {%- endfor %}
  {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\\n' }}
  {%- if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}
{%- endif %}
"""

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NOTHING = {"type": "object", "properties": {}}
FUNCTIONS = [
    {"name": "weather", "description": "Today's weather.", "parameters": CITY},
    {"name": "clock", "parameters": NOTHING},
]
CHAT_TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]


def token_of(piece):
    return FIRST_PIECE + PIECES.index(piece)


def reciting(name):
    """The request fields that pick a script. Without them it is "plain"."""
    return {"logit_bias": {str(token_of(SCRIPTS[name][0])): 20}}


def weights():
    # Ordinary tokens share one axis, and each piece has its own. The norm makes each 8 long.
    embedding = np.zeros((FIRST_PIECE + len(PIECES), WIDTH), np.float32)
    embedding[:FIRST_PIECE, 0] = 1
    embedding[FIRST_PIECE:, 1:] = np.eye(len(PIECES), WIDTH - 1)
    head = np.zeros_like(embedding)
    head[token_of(SCRIPTS["plain"][0]), 0] = 1
    for script in SCRIPTS.values():
        tokens = [*map(token_of, script), END_TOKEN]
        head[tokens[1:]] += 5 * embedding[tokens[:-1]]
    matrices = [f"self_attn.{x}_proj" for x in "qkvo"]
    matrices += [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
    norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
    return (
        {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
        | {f"model.layers.0.{m}.weight": np.zeros((WIDTH, WIDTH), np.float32) for m in matrices}
        | {f"model.{norm}.weight": np.ones(WIDTH, np.float32) for norm in norms}
    )


def scripted_server(folder, *flags):
    copy_model(
        "llama",
        folder,
        dtype="float32",
        intermediate_size=WIDTH,
        max_position_embeddings=CONTEXT,
        num_hidden_layers=1,
        num_key_value_heads=4,
        tie_word_embeddings=False,
        vocab_size=FIRST_PIECE + len(PIECES),
    )
    (folder / "expected.safetensors").unlink()
    save_file(weights(), folder / "model.safetensors")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    plain = tokenizer["added_tokens"][0] | {"special": False}
    tokenizer["added_tokens"] += [plain | {"id": token_of(p), "content": p} for p in PIECES]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "generation_config.json").write_text(json.dumps({"temperature": 0}))
    return Server(folder, "--served-model-name", "scripted", *flags)
