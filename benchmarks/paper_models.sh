#!/usr/bin/env bash
# Scores the paper's eight models and writes their report. NOT RUN for these docs: the largest
# needs about 50 GB of GPU memory, and Gemma needs its licence accepted and `hf auth login`.
# Further arguments go to lm_eval, such as --limit 500.
set -euo pipefail
OUT=${OUT:-runs/paper}

for model in \
  google/gemma-2-2b-jpn-it \
  rinna/gemma-2-baku-2b-it \
  llm-jp/llm-jp-3-1.8b-instruct \
  llm-jp/llm-jp-3-3.7b-instruct \
  llm-jp/llm-jp-3-13b-instruct \
  elyza/Llama-3-ELYZA-JP-8B \
  rinna/llama-3-youko-8b-instruct \
  cyberagent/calm3-22b-chat; do
  folder="$OUT/${model/\//__}"
  if compgen -G "$folder/samples_*" >/dev/null; then
    echo "$model is scored already, in $folder"
    continue
  fi
  lm_eval --model hf --model_args "pretrained=$model,dtype=bfloat16,parallelize=True" \
    --tasks jp_event_dates --apply_chat_template --batch_size 16 \
    --use_cache "$OUT/cache/${model/\//__}" --log_samples --output_path "$OUT" "$@"
done
jpdates report "$OUT" --out report/paper
