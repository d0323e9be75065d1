"""A real GGUF model that recites a script, so that a test knows what the reply has to be.

Each piece of the script is one token. The only layer adds nothing, so a token alone decides the
next: any prompt leads to the first piece, each piece to the following one, the last to the end.
A piece in angle brackets is a token in prompts too, so a prompt that ends in one cues the next.
"""

import re

import gguf
import numpy as np

from tests.support.tiny_models import BYTE_TOKENS, CHATML, CONTROL_TOKENS

WIDTH = 64

# ChatML with Hermes-style tools and a switch for reasoning.
TOOL_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n<tools>\n"
    "{% for tool in tools %}{{ tool | tojson }}\n{% endfor %}</tools>\n"
    'Call: <tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call><|im_end|>\n{% endif %}'
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}"
    "{{ message.content }}"
    "{% for call in message.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}'
    "\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)


def _kind(token):
    if token in CONTROL_TOKENS:
        return gguf.TokenType.CONTROL
    return gguf.TokenType.USER_DEFINED if re.fullmatch("<[!-~]+>", token) else gguf.TokenType.NORMAL


def write_parrot(path, pieces, *, template=CHATML, context=4096):
    """Pieces have to differ from each other, and to be longer than a byte."""
    spelt = ["".join(BYTE_TOKENS[byte] for byte in piece.encode()) for piece in pieces]
    tokens = [*BYTE_TOKENS, "He", *CONTROL_TOKENS, *spelt]
    assert len(set(tokens)) == len(tokens) and len(pieces) < WIDTH
    script = [tokens.index(token) for token in [*spelt, "<|im_end|>"]]

    states = np.zeros(len(tokens), int)
    states[script[:-1]] = range(1, len(script))
    output = np.zeros((len(tokens), WIDTH))
    output[script, range(len(script))] = 10
    weights = {"token_embd": np.eye(WIDTH)[states], "output": output}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        weights[name] = np.ones(WIDTH)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        weights[f"blk.0.{name}"] = np.zeros((WIDTH, WIDTH))

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(context)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([_kind(token) for token in tokens])
    writer.add_token_merges(["H e"])  # llama.cpp wants at least one.
    writer.add_bos_token_id(tokens.index("<|endoftext|>"))
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)
    for name, values in weights.items():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
