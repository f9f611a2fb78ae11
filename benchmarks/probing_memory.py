"""Measures how far the process grows while it patches a long prompt (Linux).

    python benchmarks/probing_memory.py --memory-gb 0.25

The model is a small random Llama, so that a grid of long runs takes little time.
"""

import argparse
import re
from pathlib import Path

import transformers

import probing


def resident_gigabytes(field: str) -> float:
    (kilobytes,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory-gb", type=float, required=True)
    parser.add_argument("--before", type=int, default=550, help="tokens before the subject")
    parser.add_argument("--after", type=int, default=50)
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=8, **sizes)
    model = probing.load(transformers.LlamaForCausalLM(config), tokenizer=tokenizer)
    probing.patch(model, clean="a b", corrupt="c b", answer=" d")  # Loads the libraries.

    clean, corrupt = (
        " and" * args.before + city + " and" * args.after for city in (" Rome", " Paris")
    )
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_gigabytes("VmRSS")
    trace = probing.patch(
        model, clean=clean, corrupt=corrupt, answer=" d", memory_gb=args.memory_gb
    )
    growth = resident_gigabytes("VmHWM") - before
    print(f"a grid of {trace.log_prob.shape}: grew {growth:.2f} GB of {args.memory_gb} GB")


if __name__ == "__main__":
    main()
