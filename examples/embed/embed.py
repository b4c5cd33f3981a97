"""Reads one JSON string a line, and writes its embedding as a JSON array.

    pip install onnxruntime 'tokenizers>=1' huggingface_hub
    refold map examples/embed/notes.jsonl --field text --into embedding --json --key minilm-v1 \\
        -o embedded.jsonl -- python3 examples/embed/embed.py

The model is all-MiniLM-L6-v2 (Apache-2.0), from Hugging Face or from a folder given as the
argument. Nothing here knows of refold.
"""

import json
import os
import sys

import numpy as np
from tokenizers import Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = "onnx/model.onnx", "tokenizer.json"
# The model was trained on no more.
MOST_TOKENS = 256


def locate(name: str) -> str:
    if len(sys.argv) > 1:
        return os.path.join(sys.argv[1], name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    known = try_to_load_from_cache(MODEL, name)
    return known if isinstance(known, str) else str(hf_hub_download(MODEL, name))


def main() -> None:
    print("loading the model", file=sys.stderr)
    # Both libraries read these as they are imported, and otherwise report to their makers.
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    import onnxruntime

    weights, vocabulary = map(locate, FILES)
    options = onnxruntime.SessionOptions()
    # There is one of these processes for each core.
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
    settings = Tokenizer.from_file(vocabulary)
    settings.padding, settings.truncation = None, Truncation(MOST_TOKENS)
    tokenizer = settings.compile()

    for line in sys.stdin:
        ids = np.array([tokenizer.encode(str(json.loads(line))).ids], dtype=np.int64)
        given = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = model.run(None, {"input_ids": ids, **given})[0][0].mean(axis=0)
        print(json.dumps([round(float(x), 6) for x in mean / np.linalg.norm(mean)]))


if __name__ == "__main__":
    main()
